"""Working out why a device fails, or why a machine has none."""

import ctypes
import multiprocessing
import os
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from barcast.kernels.device import DeviceError, candidates
from barcast.kernels.runtimes import intel_library

VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "POCL_DEVICES", "POCL_CACHE_DIR", "PYOPENCL_BUILD_OPTIONS")
INTEL_WHEELS = "pip install --force-reinstall intel-opencl-rt intel-cmplr-lib-rt"
POCL_PACKAGE = "sudo apt-get install pocl-opencl-icd (Fedora: sudo dnf install pocl; conda-forge: pocl)"


def isolated[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call it in a new process, since a broken driver may crash the one that loads it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise DeviceError("the driver crashed") from error


def count_devices() -> int:
    return len(candidates())


def fix_for_failure(message: str, is_cpu: bool) -> str:
    if "unknown target CPU" in message:
        return "This PoCL is older than the processor. Run: pip uninstall pocl-binary-distribution, or upgrade PoCL."
    if is_cpu:
        return f"Reinstall this runtime, or use another. {_how_to_install()}"
    return "Update the GPU's driver, and check that this user may open it."


def fix_for_unseen_gpu() -> str | None:
    """For a machine on which OpenCL shows no GPU."""
    if Path("/dev/nvidiactl").exists():
        return (
            "There is an NVIDIA GPU that OpenCL does not see. Install the driver's OpenCL part (Debian: "
            "nvidia-opencl-icd), or write the line libnvidia-opencl.so.1 to /etc/OpenCL/vendors/nvidia.icd."
        )
    if Path("/dev/kfd").exists():
        return "There is an AMD GPU that OpenCL does not see. Install ROCm's OpenCL, and join the render group."
    return None


def causes_of_no_device() -> list[str]:
    """What is wrong with the drivers, and last how to get one that works."""
    settings = [f"{name} is set to {os.environ[name]!r}. Try unsetting it." for name in VARIABLES if name in os.environ]
    return [*settings, *_unloadable_drivers(), _how_to_install()]


def _how_to_install() -> str:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        return f"For a CPU runtime, run: {INTEL_WHEELS}; or, for the faster one: {POCL_PACKAGE}."
    if sys.platform == "win32" and platform.machine() == "AMD64":
        return f"For a CPU runtime, run: {INTEL_WHEELS} msvc-runtime."
    if sys.platform == "linux":
        return f"For a CPU runtime, run: {POCL_PACKAGE}."
    return "Install your GPU's driver, or the pocl package from conda-forge; or use the Docker image."


def _unloadable_drivers() -> Iterator[str]:
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    named = [
        (str(file), file.read_text().strip()) for file in sorted(vendors.glob("*.icd")) if os.access(file, os.R_OK)
    ]
    named += [("OCL_ICD_FILENAMES", each) for each in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if each]
    if wheel := intel_library():
        named.append(("The intel-opencl-rt wheel", str(wheel)))
    for source, library in named:
        try:
            isolated(_load, library)
        except (OSError, DeviceError) as error:
            yield f"{source} names a driver that does not load: {error}."


def _load(library: str) -> None:
    ctypes.CDLL(library)
