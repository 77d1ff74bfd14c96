"""Compile the stand-in, and make the environment in which a process uses it."""

import hashlib
import json
import math
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.process.command import OUTSIDE

MAX_GPUS = 16  # as in dry.h
GIB = 2**30
DEFAULT_GPU_BYTES = 80 * GIB
LIGHT_BUDGET = 10**9  # enough for a small model's values, and quickly passed by a large one
_FIRST_TO_COMPUTE = (2, 11)
_CUDA_MAJORS = range(9, 14)  # the layouts that device.c knows
_LIBRARY = "libdrygpu.so"
# The names under which programs look for NVIDIA's driver. Each leads to the stand-in instead.
_ALIASES = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1")
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_LACKING_ALLOCATOR = re.compile(r"expandable_segments *: *True|backend *: *cudaMallocAsync")
_HERE = Path(__file__).parent
_SOURCES = sorted(path.name for path in _HERE.glob("*.c") if path.name != "nvrtc.c")
_FLAGS = ("-std=gnu11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-ldl")
# Reads torch/version.py without importing torch, which would take seconds.
_PRINT_VERSION_FILE = """
import importlib.util, os
folder = importlib.util.find_spec("torch").submodule_search_locations[0]
print(open(os.path.join(folder, "version.py")).read())
"""


class Unavailable(OSError):
    """Dry GPUs cannot be used here. The message says why."""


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
    gpu_bytes: int = DEFAULT_GPU_BYTES,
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
    folder = _compiled(_LIBRARY, "libcuda.so.1", _SOURCES, _ALIASES)
    env = {
        "BUGBOOK_DRY_GPUS": str(gpus),
        "BUGBOOK_DRY_CUDA": str(cuda),
        "BUGBOOK_DRY_MEMORY": str(gpu_bytes),
        # By name, not by path: LD_PRELOAD cannot hold a path with a space in it.
        "LD_PRELOAD": _prepend(_LIBRARY, "LD_PRELOAD"),
        "LD_LIBRARY_PATH": _prepend(str(folder), "LD_LIBRARY_PATH"),
        "TRITON_LIBCUDA_PATH": str(folder),
        # No real GPU has these names, so a real driver would show none.
        "CUDA_VISIBLE_DEVICES": ",".join(f"MIG-dry{number}" for number in range(gpus)),
    }
    if values and release >= _FIRST_TO_COMPUTE:
        env |= {
            "BUGBOOK_DRY_SITE": str(_HERE / "site"),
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
    """For the running interpreter: dry GPUs without values, where torch compiles no kernel."""
    env = environment(gpus, values=False)
    major = _versions(sys.executable)[0] // 1000
    library = f"libdrynvrtc{major}.so"
    _compiled(library, f"libnvrtc.so.{major}", ["nvrtc.c"])
    # torch must not store the empty kernels where a run on a real GPU would find them.
    return env | {"LD_PRELOAD": f"{library}:{env['LD_PRELOAD']}", "USE_PYTORCH_KERNEL_CACHE": "0"}


def share_for_values(host_bytes: int) -> int:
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
    """CUDA's, as CUDA writes it, and torch's."""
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


def _compiled(
    library: str, soname: str, sources: Sequence[str], aliases: Sequence[str] = ()
) -> Path:
    """The folder that holds `library`, named after everything that goes into it."""
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for source in sorted(_HERE.glob("*.[ch]")):
        digest.update(source.read_bytes())
    folder = host.cache_folder() / "dry-gpus"
    folder /= digest.hexdigest()[:16]
    if re.search("[:;]", str(folder)):
        raise Unavailable(f"the loader cannot search {folder}; set XDG_CACHE_HOME to a plain path")
    if not all((folder / name).exists() for name in (library, *aliases)):
        arguments = [*(str(_HERE / name) for name in sources), *_FLAGS, f"-Wl,-soname,{soname}"]
        if soname.startswith("libnvrtc"):  # whose symbols have its name for their version
            arguments.append("-Wl,--default-symver")
        try:
            _compile(arguments, folder, library, aliases)
        except Unavailable:
            raise
        except OSError as error:
            raise Unavailable(f"cannot write to {folder}: {error.strerror}") from error
    return folder


def _compile(arguments: list[str], folder: Path, library: str, aliases: Sequence[str]) -> None:
    choices = (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"])
    compiler = next((words for words in choices if words and shutil.which(words[0])), None)
    if compiler is None:
        raise Unavailable("dry GPUs need a C compiler, and there is no cc, gcc or clang on PATH")
    folder.mkdir(parents=True, exist_ok=True)
    # Each file arrives by a rename, so another run sees it whole or not at all.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch)
        built = subprocess.run(
            [*compiler, *arguments, "-o", draft / library], capture_output=True, text=True
        )
        if built.returncode:
            complaint = built.stderr.strip().partition("\n")[0] or f"status {built.returncode}"
            raise Unavailable(f"{compiler[0]} could not compile the dry GPU runtime ({complaint})")
        for alias in aliases:
            (draft / alias).symlink_to(library)
        for name in (library, *aliases):
            (draft / name).replace(folder / name)
