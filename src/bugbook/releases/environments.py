"""Get an interpreter that has a given release of torch, from the cache or by installing it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from bugbook.isolate.process import Limits, run_process
from bugbook.releases import cache
from bugbook.releases.cache import Environment
from bugbook.releases.result import CONDA, PYPI

INSTALL_SECONDS = 2 * 3600
# In a PyPI environment that was taken for CPU work, so that later runs ask no index.
_STANDS_IN = "stands-in-for-conda-forge"


class Unavailable(Exception):
    """A release cannot be had. The message says why."""


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def cached(release: str, cuda: bool) -> Environment | None:
    wheel = cache.find(cache.folder_of(release, PYPI))
    if cuda:
        return wheel
    if built := cache.find(cache.folder_of(release, CONDA)):
        return built
    on_conda = cache.listed(CONDA)
    known_missing = bool(on_conda) and release not in on_conda
    return wheel if wheel and (known_missing or (wheel.folder / _STANDS_IN).exists()) else None


@contextmanager
def provide(release: str, cuda: bool) -> Iterator[Environment]:
    """conda-forge's CPU build, or PyPI's wheel when that is missing or `cuda` is wanted."""
    with cache.using(release):
        environment = cached(release, cuda)
        if environment is None:
            with cache.changing(say):
                # Whoever held the lock may have been installing this very release.
                environment = cached(release, cuda) or _install_best(release, cuda)
                cache.trim(say)
        cache.mark_used(environment)
        yield environment


def _install_best(release: str, cuda: bool) -> Environment:
    reasons: list[str] = []
    for source in (PYPI,) if cuda else (CONDA, PYPI):
        if reasons:
            say(f"torch {release}: {reasons[-1]}; trying {source}.")
        try:
            environment = cache.find(cache.folder_of(release, source)) or _install(release, source)
        except Unavailable as reason:
            reasons.append(str(reason))
        else:
            if reasons:
                (environment.folder / _STANDS_IN).touch()
            return environment
    raise Unavailable("; ".join(reasons))


def _install(release: str, source: str) -> Environment:
    folder = cache.folder_of(release, source)
    cache.discard(folder)
    try:
        run_helper("install", release, source, seconds=INSTALL_SECONDS)
    finally:
        if not (environment := cache.find(folder)):
            with suppress(OSError):  # what is left is removed by the next install
                cache.discard(folder)
    if not environment:
        raise Unavailable(f"the install from {source} left no environment")
    return environment


def run_helper(module: str, *arguments: str, seconds: float) -> None:
    """Network work goes to a child process, which an interrupt can stop at any point.

    The child prints its progress, and its last line of stderr is its reason for failing.
    """
    limits = Limits(seconds=seconds)

    def relay(chunk: bytes) -> None:
        if text := chunk.decode(errors="replace").strip():
            say(text)

    finished = run_process(
        [sys.executable, "-Pu", "-m", f"bugbook.releases.{module}", *arguments],
        limits,
        on_stdout=relay,
    )
    if finished.exceeded:
        raise Unavailable(f"the download was {limits.describe(finished.exceeded)}")
    if finished.returncode:
        raise Unavailable(finished.stderr.strip().rpartition("\n")[2] or "the download was killed")
