"""What users install: the wheel, its dependencies, the set-up script and the container files."""

import ast
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import click
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from barcast.service.app import DRAIN_SECONDS
from barcast.service.cli import main

ROOT = Path(__file__).parents[1]
PARTS = ("client", "kernels", "model", "service")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
OURS = {name: service for name, service in SERVICES.items() if "build" in service}


def source_files():
    paths = (path for part in PARTS for path in (ROOT / part).rglob("[!.]*"))
    return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_a_wheel_built_from_the_images_files_holds_every_source_file(tmp_path):
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True)

    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"barcast/{path.relative_to(ROOT).as_posix()}" for path in source_files()}
    assert {"barcast/model/bundled.safetensors", "barcast/service/web/index.html"} <= packed


def test_every_import_is_a_declared_dependency():
    declared = names(PROJECT["dependencies"]).union(*(names(EXTRAS[extra]) for extra in EXTRAS.keys() - {"dev"}))
    providers = importlib.metadata.packages_distributions()
    imported = {package for path in source_files() if path.suffix == ".py" for package in imported_packages(path)}
    foreign = imported - sys.stdlib_module_names - {"barcast"}
    assert "numpy" in foreign
    assert {package for package in foreign if not names(providers.get(package, [])) & declared} == set()


def test_a_plain_install_needs_no_extra():
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["ccxt", "pandas", "psycopg", "pyarrow"]))  # importing one now fails
        import barcast.client, barcast.service.app, barcast.service.cli
        barcast.service.cli.main(["--help"])
    """
    assert "serve" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_every_dependency_has_a_pin_that_it_allows():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    for line in [*PROJECT["dependencies"], *(line for extra in EXTRAS.values() for line in extra)]:
        requirement = Requirement(line)
        if requirement.name != "barcast":
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, line


@pytest.mark.skipif(os.name != "posix", reason="the make targets need a POSIX shell")
@pytest.mark.parametrize("user", ["root", "sudoer", "neither"])
def test_set_up_on_arm_installs_pocl_or_says_how(tmp_path, user):
    stand_ins = {
        "uname": 'if [ "$1" = -m ]; then echo aarch64; else echo Linux; fi',
        "ls": "exit 2",  # no driver is listed
        "id": f"echo {0 if user == 'root' else 1000}",
        "sudo": 'shift; "$@"' if user == "sudoer" else "exit 1",
        "apt-get": 'echo "apt-get $*"',
        "python": 'echo "python $*"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = ["sh", ROOT / "deploy/bootstrap.sh", "python", "folder"]
    done = subprocess.run(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True, text=True)

    install = "apt-get install -y --no-install-recommends pocl-opencl-icd"
    if user == "neither":
        assert done.returncode == 1 and f"sudo {install}" in done.stderr and "apt-get" not in done.stdout
    else:
        assert done.returncode == 0 and install in done.stdout and "python -m venv folder" in done.stdout


@pytest.mark.parametrize("name", OURS)
def test_a_container_sets_only_variables_that_its_command_reads(name):
    command = main.get_command(click.Context(main), OURS[name].get("command", ["serve"])[0])
    known = {parameter.envvar for parameter in command.params} | {"BARCAST_API_KEY", "PGPASSWORD"}
    assert OURS[name]["environment"].keys() <= known


def test_containers_are_private_and_have_time_to_drain():
    for name, service in SERVICES.items():
        assert int(service["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS, name
        assert all(port.startswith("${PUBLISH_ADDRESS:-127.0.0.1}:") for port in service.get("ports", [])), name
        for variable, value in service["environment"].items():
            if re.search("KEY|PASSWORD", variable):
                assert re.fullmatch(r"\$\{\w+:(-|\?.+)\}", value), f"{name} has a default {variable}"


def test_the_proxy_is_given_every_node():
    given = SERVICES["cluster"]["environment"]
    assert given.keys() == set(re.findall(r"\$\{(\w+)\}", (ROOT / "deploy/haproxy.cfg").read_text()))
    nodes = {name: service for name, service in OURS.items() if name.startswith("node")}
    addresses = {f"{name}:{service['environment']['BARCAST_PORT']}" for name, service in nodes.items()}
    assert {value for variable, value in given.items() if variable.startswith("NODE")} == addresses
