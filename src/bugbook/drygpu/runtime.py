"""Make the environment variables with which a process runs on dry GPUs."""

import json
import math
import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.drygpu import build
from bugbook.drygpu.build import Unavailable
from bugbook.process.command import OUTSIDE

MAX_GPUS = 16  # as in dry.h
_DEFAULT_GPU_BYTES = 80 * 2**30
_FIRST_WITH_VALUES = (2, 11)
_CUDA_MAJORS = range(9, 14)  # the layouts that device.c knows
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_LACKING_ALLOCATOR = re.compile(r"expandable_segments *: *True|backend *: *cudaMallocAsync")
# Reads torch/version.py without importing torch, which would take seconds.
_PRINT_VERSION_FILE = """
import importlib.util, os
folder = importlib.util.find_spec("torch").submodule_search_locations[0]
print(open(os.path.join(folder, "version.py")).read())
"""


def obstacle(python: Path | None = None) -> str | None:
    """Why `python` (by default the running one) cannot use dry GPUs, or None when it can."""
    try:
        environment(1, python)
    except Unavailable as reason:
        return str(reason)
    return None


def check_count(gpus: int) -> None:
    if not 1 <= gpus <= MAX_GPUS:
        raise UsageError(f"the number of dry GPUs must be from 1 to {MAX_GPUS}, not {gpus}.")


def active() -> bool:
    """Whether this process's GPUs are dry ones."""
    return OUTSIDE in os.environ


def inherited() -> int:
    """How many dry GPUs this process has."""
    return int(os.environ["BUGBOOK_DRY_GPUS"]) if active() else 0


def environment(
    gpus: int,
    python: Path | None = None,
    *,
    values: bool = True,
    gpu_bytes: int = _DEFAULT_GPU_BYTES,
    budget: int | None = None,
    nan_reads: bool = False,
) -> dict[str, str]:
    """The variables that give a new process of `python` dry GPUs, and hide every real one.

    Without `values`, or on a release before 2.11, nothing computes in the kernels' place.
    `budget` is the host's memory for values, unless the user has set one. With `nan_reads`, a
    float that has no value reads as NaN, so no verdict may be drawn from the process.
    """
    check_count(gpus)
    if platform.system() != "Linux":
        raise Unavailable(f"dry GPUs need Linux, and this is {platform.system()}")
    for name in _ALLOCATOR_SETTINGS:
        if found := _LACKING_ALLOCATOR.search(os.environ.get(name, "")):
            raise Unavailable(f"dry GPUs lack the allocator setting {found[0]}, which {name} has")
    cuda, release = _versions(str(python or sys.executable))
    library = build.stand_in()
    folder = library.parent
    env = {
        "BUGBOOK_DRY_GPUS": str(gpus),
        "BUGBOOK_DRY_CUDA": str(cuda),
        "BUGBOOK_DRY_MEMORY": str(gpu_bytes),
        # By name, not by path: LD_PRELOAD cannot hold a path with a space in it.
        "LD_PRELOAD": _prepend(library.name, "LD_PRELOAD"),
        "LD_LIBRARY_PATH": _prepend(str(folder), "LD_LIBRARY_PATH"),
        "TRITON_LIBCUDA_PATH": str(folder),
        # No real GPU has these names, so a real driver would show none.
        "CUDA_VISIBLE_DEVICES": ",".join(f"MIG-dry{number}" for number in range(gpus)),
    }
    if values and release >= _FIRST_WITH_VALUES:
        env |= {
            "BUGBOOK_DRY_SITE": str(Path(__file__).with_name("site")),
            "BUGBOOK_DRY_NAN": "1" if nan_reads else "",
            "BUGBOOK_DRY_BUDGET": str(_budget(budget or share_for_values(host.free_memory()))),
            # The autotuners' choices here rest on no timing, so a real GPU must not find them.
            "TRITON_CACHE_DIR": str(folder.parent / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder.parent / "inductor"),
            # Inductor's own launcher, and its workers, drop the source that the interpreter needs.
            "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
    else:
        env |= {"BUGBOOK_DRY_SITE": "", "BUGBOOK_TRITON": "0"}
    outside = {name: os.environ.get(name) for name in (*env, "BUGBOOK_DRY_LOG")}
    return env | {OUTSIDE: json.dumps(outside | json.loads(os.environ.get(OUTSIDE, "{}")))}


def sweep_environment(gpus: int) -> dict[str, str]:
    """The variables for a hunt's worker: no values, and torch compiles no kernel."""
    env = environment(gpus, values=False)
    library = build.nvrtc(_versions(sys.executable)[0] // 1000).name
    # torch must not store the empty kernels where a run on a real GPU would find them.
    return env | {"LD_PRELOAD": f"{library}:{env['LD_PRELOAD']}", "USE_PYTORCH_KERNEL_CACHE": "0"}


def share_for_values(host_bytes: int) -> int:
    """How much of the host's memory the values of tensors may fill."""
    return host_bytes // 4  # an operator needs as much again while it runs


def _budget(default: int) -> int:
    text = os.environ.get("BUGBOOK_DRY_VALUES_GB", "").strip()
    if not text:
        return default
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes <= 1e6:
        raise UsageError(f"BUGBOOK_DRY_VALUES_GB must be a number of gigabytes, not {text!r}.")
    return int(gigabytes * 1e9)


def _prepend(item: str, variable: str) -> str:
    return ":".join(filter(None, (item, os.environ.get(variable))))


@cache
def _versions(python: str) -> tuple[int, tuple[int, ...]]:
    """The CUDA version of that Python's torch, such as 12040 for 12.4, and torch's release."""
    try:
        asked = subprocess.run(
            [python, "-c", _PRINT_VERSION_FILE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            cwd="/",  # where no folder named torch can pass for the package
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"the interpreter did not run ({error})") from error
    if asked.returncode:
        raise Unavailable("dry GPUs need a CUDA build of torch, and torch is not installed")
    found = re.search(r"^cuda\b.*= ['\"](\d+)\.(\d+)", asked.stdout, re.MULTILINE)
    if not found:
        raise Unavailable("dry GPUs need a CUDA build of torch, and this build has no CUDA")
    major, minor = map(int, found.groups())
    if major not in _CUDA_MAJORS:
        known = f"{_CUDA_MAJORS[0]} to {_CUDA_MAJORS[-1]}"
        raise Unavailable(f"dry GPUs know CUDA {known}, and this build has CUDA {major}.{minor}")
    release = re.search(r"^__version__ = ['\"](\d+)\.(\d+)", asked.stdout, re.MULTILINE)
    return 1000 * major + 10 * minor, tuple(map(int, release.groups())) if release else ()
