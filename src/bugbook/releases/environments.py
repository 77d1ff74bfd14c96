"""Get an interpreter that has a given release of torch, from the cache or by installing it."""

import sys
import textwrap
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from bugbook.core.progress import say
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from bugbook.releases import cache
from bugbook.releases.cache import Environment
from bugbook.releases.result import CONDA, PYPI

INSTALL_SECONDS = 2 * 3600
# Files that mark a PyPI environment as taken for CPU work, so that later runs ask no index.
_FALLBACK = "stands-in-for-conda-forge"
_TEMPORARY_FALLBACK = f"{_FALLBACK}-for-now"
_TEMPORARY_SECONDS = 3600
_NO_BUILD_STATUS = 3


class Unavailable(Exception):
    """A release cannot be had. The message says why."""


class NoBuild(Unavailable):
    """The index has no build that works here, so asking again would not help."""


def cached(release: str, cuda: bool) -> Environment | None:
    """What `provide` would use without installing anything."""
    wheel = cache.find(cache.folder_of(release, PYPI))
    if cuda:
        return wheel
    if built := cache.find(cache.folder_of(release, CONDA)):
        return built
    on_conda = cache.listed(CONDA)
    known_missing = bool(on_conda) and release not in on_conda
    return wheel if wheel and (known_missing or _is_fallback(wheel)) else None


def _is_fallback(wheel: Environment) -> bool:
    temporary = wheel.folder / _TEMPORARY_FALLBACK
    recent = temporary.exists() and time.time() - temporary.stat().st_mtime < _TEMPORARY_SECONDS
    return recent or (wheel.folder / _FALLBACK).exists()


def provide(release: str, cuda: bool) -> AbstractContextManager[Environment]:
    """conda-forge's CPU build, or PyPI's wheel when that is missing or `cuda` is wanted."""
    return cache.provide(
        release, lambda: cached(release, cuda), lambda: _install_best(release, cuda)
    )


def _install_best(release: str, cuda: bool) -> Environment:
    reasons: list[Unavailable] = []
    for source in (PYPI,) if cuda else (CONDA, PYPI):
        if reasons:
            say(f"torch {release}: {reasons[-1]}; trying {source}.")
        folder = cache.folder_of(release, source)
        try:
            environment = cache.find(folder) or install(folder, "install", release, source)
        except Unavailable as reason:
            reasons.append(reason)
        else:
            if reasons:
                permanent = isinstance(reasons[0], NoBuild)
                (folder / (_FALLBACK if permanent else _TEMPORARY_FALLBACK)).touch()
            return environment
    raise Unavailable("; ".join(map(str, reasons)))


def install(folder: Path, module: str, *arguments: str) -> Environment:
    """Run `module` in a child to fill `folder`, whole or not at all. For `cache.provide`."""
    cache.discard(folder)
    try:
        run_download(module, *arguments, seconds=INSTALL_SECONDS)
    finally:
        if not (environment := cache.find(folder)):
            with suppress(OSError):  # what is left is removed by the next install
                cache.discard(folder)
    if not environment:
        raise Unavailable("the install left no environment")
    return environment


def download_main(work: Callable[[], object]) -> None:
    """Do `work` as the child of `run_download`, and exit with the reason if it fails."""
    try:
        work()
    except Exception as error:  # rattler's errors have no common base
        print(textwrap.shorten(str(error), 400), file=sys.stderr)
        sys.exit(_NO_BUILD_STATUS if isinstance(error, NoBuild) else 1)


def run_download(module: str, *arguments: str, seconds: float) -> None:
    """Run a module that uses the network in a child, which an interrupt can stop at any point.

    The child sends its progress, and its last line of stderr is its reason for failing.
    """
    limits = Limits(seconds=seconds)

    finished = run_process(
        [sys.executable, "-Pu", "-m", f"bugbook.releases.{module}", *arguments],
        limits,
        listen=lambda message: say(message["text"]),
    )
    if finished.exceeded:
        raise Unavailable(f"the download was {limits.describe(finished.exceeded)}")
    if finished.returncode:
        kind = NoBuild if finished.returncode == _NO_BUILD_STATUS else Unavailable
        raise kind(finished.last_stderr_line or "the download was killed")
