"""The folder of environments: what is in it, who is using it, and what leaves when it is full.

An environment counts only once its `ready.json` exists, which is written last.
"""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bugbook.core import host, stored
from bugbook.core.errors import UsageError
from bugbook.core.locks import locked
from bugbook.core.progress import say
from bugbook.process import stopping
from bugbook.releases.versions import order, parse

GB = 10**9
DEFAULT_LIMIT_GB = 50
LIMIT_VARIABLE = "BUGBOOK_CACHE_GB"
READY = "ready.json"
_BLOCK = 4096

_changing_here = threading.Event()


@dataclass(frozen=True)
class Environment:
    """An installed release of torch with its Python, or packages that were added to one."""

    folder: Path
    release: str
    source: str  # "conda-forge", "PyPI" or "additions"
    build: str
    size: int  # in bytes, with the shared packages
    shared: dict[str, int]  # conda packages, whose files other environments link to as well
    used: float  # seconds since the epoch
    torch_bytes: int  # in torch's own files, when they were installed

    @property
    def python(self) -> Path:
        return self.folder / "python"


@dataclass(frozen=True)
class _Listing:
    releases: list[str]


def root() -> Path:
    return host.cache_folder() / "releases"


def packages_folder() -> Path:
    return root() / "packages"


def folder_of(release: str, source: str) -> Path:
    return root() / "environments" / f"{release}-{source.lower()}"


def list_path(source: str) -> Path:
    return root() / "indexes" / f"{source.lower()}.json"


def listed(source: str) -> list[str]:
    """The releases that an index last named. Empty when that is unknown, damaged or foreign."""
    with suppress(UsageError):
        return list(filter(parse, stored.read(list_path(source), _Listing).releases))
    return []


def store_list(source: str, releases: Iterable[str]) -> None:
    list_path(source).parent.mkdir(parents=True, exist_ok=True)
    stored.write(list_path(source), _Listing(sorted(releases, key=order)))


def limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 < float(text) * GB < math.inf:
            return int(float(text) * GB)
    raise UsageError(f"{LIMIT_VARIABLE} must be a number of gigabytes above 0, not {text!r}.")


def readable(size: float) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{size / 10**6:.0f} MB"


def find(folder: Path) -> Environment | None:
    """The environment in `folder`, or None if it is unfinished or its `ready.json` lacks a key."""
    try:
        place = {"folder": folder, "used": (folder / READY).stat().st_mtime}
        found = stored.read(folder / READY, Environment, prepare=lambda table: table | place)
    except stored.UnknownFormat as error:
        raise UsageError(f"{error} Run `bugbook cache clear`.") from error
    except (OSError, UsageError):
        return None
    return found if found.python.exists() else None


@contextmanager
def provide(
    release: str, cached: Callable[[], Environment | None], install: Callable[[], Environment]
) -> Iterator[Environment]:
    """Yield the `cached` environment, or else `install` it. It is not removed while in use."""
    with locked(_lock_path(release), shared=True, while_waiting=stopping.check):
        environment = cached()
        if environment is None or _is_damaged(environment):
            with _changing():
                if (found := cached()) and _is_damaged(found):
                    say(f"torch {release}: the cached copy is damaged, so it is installed anew.")
                    discard(found.folder)
                    _trim()  # with the conda packages whose files it shared
                # Whoever held the lock may have been installing this very release.
                environment = cached() or install()
                _trim()
        with suppress(OSError):
            os.utime(environment.folder / READY)  # which is its time of last use
        yield environment


def start(folder: Path, launcher: str) -> None:
    """Create an environment's folder. `launcher` is the shell script that runs its Python."""
    folder.mkdir(parents=True)
    packages_folder().mkdir(exist_ok=True)
    (folder / "python").write_text(launcher)
    (folder / "python").chmod(0o755)


def mark_ready(folder: Path, release: str, source: str, build: str, shared: Iterable[str]) -> None:
    table = {
        "release": release,
        "source": source,
        "build": build,
        "size": _size_of(folder),
        "shared": {name: _size_of(packages_folder() / name) for name in shared},
        "torch_bytes": _torch_bytes(folder),
    }
    stored.write(folder / READY, table)


def environments() -> list[Environment]:
    found = filter(None, map(find, _folders()))
    return sorted(found, key=lambda entry: (order(entry.release), entry.source))


def total_size(entries: Iterable[Environment]) -> int:
    """Bytes on disk. A package that several environments share counts once."""
    own, shared = 0, {}
    for entry in entries:
        own += max(entry.size - sum(entry.shared.values()), 0)
        shared.update(entry.shared)
    return own + sum(shared.values())


def clear(releases: Iterable[str] | None) -> list[Path]:
    """Remove these releases, or everything. Returns the environments left for being in use."""
    wanted = None if releases is None else set(releases)
    with _changing():
        chosen = [f for f in _folders() if wanted is None or _release_in(f) in wanted]
        busy = [folder for folder in chosen if not _remove_if_idle(folder)]
        if wanted is None:
            shutil.rmtree(root() / "indexes", ignore_errors=True)
        _prune()
    return busy


def discard(folder: Path) -> None:
    (folder / READY).unlink(missing_ok=True)  # first, in case this is interrupted
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


@contextmanager
def _changing() -> Iterator[None]:
    """Lock the cache for an install or a removal, since environments share their packages."""
    explain_at = time.monotonic() + 1

    def while_waiting() -> None:
        nonlocal explain_at
        stopping.check()
        if time.monotonic() > explain_at:
            explain_at = math.inf
            if not _changing_here.is_set():  # or the user is watching its progress
                say("Waiting for another bugbook to finish with the cache.")

    with locked(_lock_path("changing"), while_waiting=while_waiting):
        _changing_here.set()
        try:
            yield
        finally:
            _changing_here.clear()


def _trim() -> None:
    """Remove the least recently used until the rest fit. Call it within `_changing`."""
    kept = environments()
    for entry in sorted(kept, key=lambda entry: entry.used):
        if total_size(kept) > limit() and _remove_if_idle(entry.folder):
            say(f"Removed torch {entry.release} to keep the cache under {readable(limit())}.")
            kept.remove(entry)
    _prune()


def _folders() -> list[Path]:
    return [path for path in (root() / "environments").glob("*") if path.is_dir()]


def _release_in(folder: Path) -> str:
    return folder.name.partition("-")[0]


def _remove_if_idle(folder: Path) -> bool:
    try:
        with locked(_lock_path(_release_in(folder)), wait=False):
            discard(folder)
    except BlockingIOError:
        return False
    return True


def _prune() -> None:
    """Remove what interrupted installs left, and the packages that no environment links to."""
    for folder in _folders():
        if find(folder) is None:
            discard(folder)
    needed = {name for entry in environments() for name in entry.shared}
    for path in packages_folder().glob("*"):
        if path.name.removesuffix(".lock") in needed:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _lock_path(name: str) -> Path:
    (root() / "locks").mkdir(parents=True, exist_ok=True)
    return root() / "locks" / name


def _is_damaged(environment: Environment) -> bool:
    return environment.torch_bytes != _torch_bytes(environment.folder)


def _torch_bytes(folder: Path) -> int:
    """The size of the code that `import torch` may load, which shows a lost or cut file."""
    packages = folder.glob("prefix/lib/python3*/site-packages/torch")
    total = 0
    for parent, folders, names in (step for package in packages for step in os.walk(package)):
        folders[:] = set(folders) - {"include", "__pycache__"}
        paths = (Path(parent, name) for name in names)
        total += sum(path.stat().st_size for path in paths if path.exists())
    return total


def _size_of(folder: Path) -> int:
    """The size in whole blocks, since tens of thousands of small files add a tenth."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sum(math.ceil(path.lstat().st_size / _BLOCK) * _BLOCK for path in paths)
