"""The device for a kind of work: one that has passed the checks, and of a GPU and a CPU that both have, the faster."""

import contextlib
import functools
import hashlib
import logging
import subprocess
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import cast

import msgspec

from barcast.kernels.device import DEVICE_ERRORS, Candidate, Device, DeviceError, candidates, matching, prove
from barcast.kernels.runtimes import cache_folder
from barcast.model.known_answers import Work, check

LONGEST_CHECK = 180  # seconds, compiling included
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """Of the checks on one device."""

    failure: str = ""
    seconds: float = 0.0
    """For each bar of the work."""


def choose_device(choice: str, work: Work) -> Device:
    """`choice` is auto, cpu, gpu, or part of a name, such as pocl or nvidia. Raises DeviceError if none passes."""
    offered, failures = matching(choice), []
    passed: dict[Candidate, float] = {}
    for candidate in offered:
        if any(each.is_cpu == candidate.is_cpu for each in passed):
            continue  # they come fastest first, and timing two CPU runtimes would only make the choice vary
        result = _remembered(candidate, work)
        # A failure may have passed, so it stands only where that leaves a CPU to fall back on.
        if result is None or (result.failure and (candidate.is_cpu or not offered[-1].is_cpu)):
            result = run_checks(candidate, work, apart=not candidate.is_cpu)
        if result.failure:
            failures.append(f"{candidate.name} cannot be used: {result.failure}")
        else:
            passed[candidate] = result.seconds
    if not passed:
        raise DeviceError(f"{'; '.join(failures)}. Run `barcast doctor` for the fix.")
    fastest = min(passed, key=passed.__getitem__)
    for failure in failures:
        log.warning("%s. Using %s. `barcast doctor` checks again.", failure.splitlines()[0], fastest.name)
    return prove(fastest)


def forget_results() -> None:
    for path in cache_folder().glob("*.check"):
        with contextlib.suppress(OSError):
            path.unlink()


def run_checks(candidate: Candidate, work: Work, *, apart: bool) -> Result:
    """Runs them, `apart` in a process of their own where the driver may crash or hang, and remembers the result."""
    result = _in_own_process(candidate, work) if apart else _in_this_process(candidate, work)
    with contextlib.suppress(OSError):
        _path(candidate, work).write_bytes(msgspec.json.encode(result))
    return result


def _in_this_process(candidate: Candidate, work: Work) -> Result:
    try:
        return Result(seconds=check(prove(candidate), work))
    except DEVICE_ERRORS as error:
        return Result(str(error))


def _in_own_process(candidate: Candidate, work: Work) -> Result:
    command = [sys.executable, "-P", "-m", __name__, str(candidates().index(candidate)), work]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=LONGEST_CHECK, check=True)
    except subprocess.TimeoutExpired:
        return Result(f"it did not finish its checks in {LONGEST_CHECK} seconds")
    except subprocess.CalledProcessError as error:
        return Result(f"its driver crashed (exit status {error.returncode})")
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=Result)  # a driver may print too


def _remembered(candidate: Candidate, work: Work) -> Result | None:
    try:
        return msgspec.json.decode(_path(candidate, work).read_bytes(), type=Result)
    except OSError, msgspec.DecodeError:
        return None


def _path(candidate: Candidate, work: Work) -> Path:
    """A result stands until the device, its driver or a kernel changes."""
    target = candidate.target
    identity = candidate.name, candidate.is_cpu, target.platform.version, target.driver_version, work, _kernels_digest()
    return cache_folder() / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.check"


@functools.cache
def _kernels_digest() -> str:
    kernels, model = Path(str(files("barcast.kernels"))), Path(str(files("barcast.model")))
    sources = [*kernels.glob("*.py"), *kernels.glob("*/*.cl"), *model.glob("*/*.cl"), *model.glob("*.json")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


if __name__ == "__main__":
    found = _in_this_process(candidates()[int(sys.argv[1])], cast(Work, sys.argv[2]))
    print(f"\n{msgspec.json.encode(found).decode()}")
