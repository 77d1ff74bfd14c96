"""Compile the stand-in's C files, once for each version of them."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bugbook.core import host

_HERE = Path(__file__).parent
_SOURCES = sorted(path.name for path in _HERE.glob("*.c") if path.name != "nvrtc.c")
_FLAGS = ("-std=gnu11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-ldl")
# The names under which programs look for NVIDIA's driver. Each leads to the stand-in instead.
_ALIASES = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1")


class Unavailable(OSError):
    """Dry GPUs cannot be used here. The message says why."""


def stand_in() -> Path:
    """The library that takes the place of CUDA's runtime and driver."""
    return _library("libdrygpu.so", _SOURCES, ["-Wl,-soname,libcuda.so.1"], _ALIASES)


def nvrtc(cuda_major: int) -> Path:
    """The library that takes the place of CUDA's compiler, and gives empty kernels."""
    # NVRTC's symbols have the library's name for their version.
    flags = [f"-Wl,-soname,libnvrtc.so.{cuda_major}", "-Wl,--default-symver"]
    return _library(f"libdrynvrtc{cuda_major}.so", ["nvrtc.c"], flags)


def _library(
    library: str, sources: Sequence[str], flags: Sequence[str], aliases: Sequence[str] = ()
) -> Path:
    """Find it in the cache, or compile it. Its folder is named for all that goes into it."""
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for source in sorted(_HERE.glob("*.[ch]")):
        digest.update(source.read_bytes())
    folder = host.cache_folder() / "dry-gpus" / digest.hexdigest()[:16]
    if re.search("[:;]", str(folder)):
        raise Unavailable(f"the loader cannot search {folder}; set XDG_CACHE_HOME to a plain path")
    if not all((folder / name).exists() for name in (library, *aliases)):
        arguments = [*(str(_HERE / name) for name in sources), *_FLAGS, *flags]
        try:
            _compile(arguments, folder, library, aliases)
        except Unavailable:
            raise
        except OSError as error:
            raise Unavailable(f"cannot write to {folder}: {error.strerror}") from error
    return folder / library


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
