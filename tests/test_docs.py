"""Runs each page's `sh` and `python` examples in order, against a fresh server, in a folder that holds `sample.csv`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A refusal must fail the example, without every example having to ask for that.
STRICT = 'set -euo pipefail\ncurl() { command curl --fail-with-body --noproxy "*" "$@"; }\n'


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, serve, tmp_path):
    examples = EXAMPLE.findall(page.read_text())
    for tool in ("curl", "jq"):
        if any(f"{tool} " in code for _, code in examples) and not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    server, folder = serve(), tmp_path / "user"
    folder.mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    env = server.env | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BARCAST_URL": server.url,
        "BARCAST_DATA_DIR": str(server.data_dir),
    }
    # Each language keeps its variables from one example to the next, so the Python ones run as one program.
    program = "\n".join(code for language, code in examples if language == "python")
    (folder / "examples.py").write_text(program.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}"))
    shell = "".join(code for language, code in examples if language == "sh")
    sample = "" if "--output sample.csv" in shell else "barcast sample --output sample.csv\n"
    script = STRICT + sample + shell.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}") + "python examples.py"
    done = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
