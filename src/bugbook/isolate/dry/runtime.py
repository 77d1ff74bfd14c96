"""Compile the stand-in, and make the environment in which a process uses it."""

import hashlib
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

import platformdirs

from bugbook.errors import UsageError

MAX_GPUS = 16  # as in dry.h
_CUDA_MAJORS = range(9, 14)  # the layouts that device.c knows
_LIBRARY = "libdrygpu.so"
# The names under which programs look for NVIDIA's driver. Each leads to the stand-in instead.
_ALIASES = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1")
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SOURCES = ("device.c", "driver.c", "launch.c", "log.c", "memory.c")
_FLAGS = ("-std=gnu11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-ldl")
# Reads torch/version.py without importing torch, which would take seconds.
_PRINT_VERSION_FILE = """
import importlib.util, os
folder = importlib.util.find_spec("torch").submodule_search_locations[0]
print(open(os.path.join(folder, "version.py")).read())
"""


class Unavailable(Exception):
    """Dry GPUs cannot be used here. The message says why."""


def obstacle(python: Path | None = None) -> str | None:
    """Why `python` (by default the running one) cannot use dry GPUs, or None when it can."""
    try:
        environment(1, python)
    except Unavailable as reason:
        return str(reason)
    return None


def environment(gpus: int, python: Path | None = None) -> dict[str, str]:
    """The variables that give a new process of `python` dry GPUs, and hide every real one."""
    if not 1 <= gpus <= MAX_GPUS:
        raise UsageError(f"the number of dry GPUs must be from 1 to {MAX_GPUS}, not {gpus}.")
    if platform.system() != "Linux":
        raise Unavailable(f"dry GPUs need Linux, and this is {platform.system()}")
    cuda = _cuda_version(str(python or sys.executable))
    folder = _compiled(_LIBRARY, "libcuda.so.1", _SOURCES, _ALIASES)
    return {
        "BUGBOOK_DRY_GPUS": str(gpus),
        "BUGBOOK_DRY_CUDA": str(cuda),
        "BUGBOOK_TRITON": "0",
        # By name, not by path: LD_PRELOAD cannot hold a path with a space in it.
        "LD_PRELOAD": _prepend(_LIBRARY, "LD_PRELOAD"),
        "LD_LIBRARY_PATH": _prepend(str(folder), "LD_LIBRARY_PATH"),
        "TRITON_LIBCUDA_PATH": str(folder),
        # No real GPU has this name, so a real driver would show none. An empty list would hide
        # the dry ones too, whereas for a MIG name torch asks the runtime.
        "CUDA_VISIBLE_DEVICES": "MIG-dry",
        # The other allocators need parts of CUDA that the stand-in lacks. Every release takes this
        # setting, which changes nothing, and some of torch's own modules cannot take an empty one.
        **{name: "max_split_size_mb:1000000" for name in _ALLOCATOR_SETTINGS if name in os.environ},
    }


def sweep_environment(gpus: int) -> dict[str, str]:
    """`environment` for the running interpreter, in which torch compiles no kernel either."""
    env = environment(gpus)
    major = _cuda_version(sys.executable) // 1000
    library = f"libdrynvrtc{major}.so"
    _compiled(library, f"libnvrtc.so.{major}", ["nvrtc.c"])
    # torch must not store the empty kernels where a run on a real GPU would find them.
    return env | {"LD_PRELOAD": f"{library}:{env['LD_PRELOAD']}", "USE_PYTORCH_KERNEL_CACHE": "0"}


def _prepend(item: str, variable: str) -> str:
    return ":".join(filter(None, (item, os.environ.get(variable))))


@cache
def _cuda_version(python: str) -> int:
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
    return 1000 * major + 10 * minor


def _compiled(
    library: str, soname: str, sources: Sequence[str], aliases: Sequence[str] = ()
) -> Path:
    """The folder that holds `library`, named after everything that goes into it."""
    here = Path(__file__).parent
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for source in sorted(here.glob("*.[ch]")):
        digest.update(source.read_bytes())
    folder = platformdirs.user_cache_path("bugbook").absolute() / "dry-gpus"
    folder /= digest.hexdigest()[:16]
    if re.search("[:;]", str(folder)):
        raise Unavailable(f"the loader cannot search {folder}; set XDG_CACHE_HOME to a plain path")
    if not all((folder / name).exists() for name in (library, *aliases)):
        arguments = [*(str(here / name) for name in sources), *_FLAGS, f"-Wl,-soname,{soname}"]
        if soname.startswith("libnvrtc"):  # whose symbols have its name for their version
            arguments.append("-Wl,--default-symver")
        try:
            _compile(arguments, folder, library, aliases)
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
