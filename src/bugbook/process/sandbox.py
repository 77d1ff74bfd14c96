"""Confine a stranger's script with bubblewrap, to its Python environment and its own folder."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from bugbook.core import host
from bugbook.core.errors import UsageError

PROCESSES = 2  # bubblewrap's own, outside the sandbox and inside it
_KEPT_VARIABLES = ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "CC", "CXX"]
_KEPT_VARIABLES += ["CUDA_HOME", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"]
# What a script compiles must never be loaded by a later run.
_SHARED_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys"]
_SYSTEM += [f"/etc/{name}" for name in ("ld.so.cache", "alternatives", "passwd", "hosts")]
_NAMESPACES = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "localhost")
_PRINT_FOLDERS = """
import importlib.util, json, os, sys
folders = [sys.prefix, sys.base_prefix, *sys.path]
folders += getattr(importlib.util.find_spec("torch"), "submodule_search_locations", ())
for name in ("LD_LIBRARY_PATH", "BUGBOOK_PACKAGES"):
    folders += os.environ.get(name, "").split(":")
print(json.dumps(folders))
"""


@cache
def obstacle() -> str | None:
    """Why this system cannot confine a script, or None when it can."""
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    command = ["bwrap", *_NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    tried = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return f"it failed with {tried.stderr.strip()!r}" if tried.returncode else None


def require() -> None:
    if why := obstacle():
        raise UsageError(
            f"a pasted script runs confined, which needs bubblewrap on Linux, and {why}. "
            "If you have read the script, --trust runs it with your own rights."
        )


def command(python: Path, scratch: Path, variables: Mapping[str, str]) -> list[str]:
    """What to put before `python`. It can write under `scratch` alone, which holds its /tmp.

    Start it with no environment: the script could read bubblewrap's own, and must not steer it.
    """
    (scratch / "tmp/home").mkdir(parents=True)
    package = Path(__file__).parents[1]
    ours = [package / "process", package / "drygpu"]
    ours += [host.cache_folder() / name for name in ("dry-gpus", "releases")]
    environment = _folders_of(python, *map(os.environ.get, ("PYTHONPATH", "LD_LIBRARY_PATH")))
    words = [shutil.which("bwrap") or "bwrap", *_NAMESPACES, "--proc", "/proc", "--dev", "/dev"]
    words += [word for pair in variables.items() for word in ("--setenv", *pair)]
    words += ["--bind", str(scratch / "tmp"), "/tmp"]
    readable = sorted({*map(Path, _SYSTEM), *ours, *environment, python})
    for path in readable:
        if not any(parent in readable for parent in path.parents):
            words += ["--ro-bind-try", str(path), str(path)]
    for device in map(str, Path("/dev").glob("nvidia*")):
        words += ["--dev-bind", device, device]
    return [*words, "--bind", str(scratch), str(scratch), "--remount-ro", "/", "--chdir", "/tmp"]


def environment(inherited: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    kept = {name: inherited[name] for name in _KEPT_VARIABLES if name in inherited}
    kept |= {name: value for name, value in given.items() if name not in _SHARED_CACHES}
    return kept | {"HOME": "/tmp/home"}


@cache
def _folders_of(python: Path, *variables: str | None) -> set[Path]:
    """Those that the interpreter reads, but none that holds the home or the working folder."""
    asked = subprocess.run([python, "-c", _PRINT_FOLDERS], capture_output=True, cwd="/")
    paths = {Path(name) for name in json.loads(asked.stdout or "[]") if name.startswith("/")}
    private = Path.home().resolve(), Path.cwd()
    paths = {path for path in paths if not any(p.is_relative_to(path.resolve()) for p in private)}
    return paths | {path.resolve() for path in paths}
