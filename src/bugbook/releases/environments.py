"""Get an interpreter that has a given release of torch, from the cache or by installing it."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from bugbook.releases import cache
from bugbook.releases.cache import Environment
from bugbook.releases.result import CONDA, PYPI

INSTALL_SECONDS = 2 * 3600
# In a PyPI environment that was taken for CPU work, so that later runs ask no index.
_STANDS_IN = "stands-in-for-conda-forge"
_STANDS_IN_FOR_NOW, _NOW_SECONDS = f"{_STANDS_IN}-for-now", 3600
_LACKING_STATUS = 3


class Unavailable(Exception):
    """A release cannot be had. The message says why."""


class Lacking(Unavailable):
    """The index has no build that works here, so asking again would not help."""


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
    return wheel if wheel and (known_missing or _stands_in(wheel)) else None


def _stands_in(wheel: Environment) -> bool:
    for_now = wheel.folder / _STANDS_IN_FOR_NOW
    recent = for_now.exists() and time.time() - for_now.stat().st_mtime < _NOW_SECONDS
    return recent or (wheel.folder / _STANDS_IN).exists()


@contextmanager
def provide(release: str, cuda: bool) -> Iterator[Environment]:
    """conda-forge's CPU build, or PyPI's wheel when that is missing or `cuda` is wanted."""
    with cache.using(release):
        environment = cached(release, cuda)
        if environment is None or cache.is_damaged(environment):
            with cache.changing(say):
                if (found := cached(release, cuda)) and cache.is_damaged(found):
                    say(f"torch {release}: the cached copy is damaged, so it is installed anew.")
                    cache.discard(found.folder)
                    cache.trim(say)  # with the conda packages whose files it shared
                # Whoever held the lock may have been installing this very release.
                environment = cached(release, cuda) or _install_best(release, cuda)
                cache.trim(say)
        cache.mark_used(environment)
        yield environment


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
                for_good = isinstance(reasons[0], Lacking)
                (folder / (_STANDS_IN if for_good else _STANDS_IN_FOR_NOW)).touch()
            return environment
    raise Unavailable("; ".join(map(str, reasons)))


def install(folder: Path, module: str, *arguments: str) -> Environment:
    """Have a helper fill `folder`, whole or not at all. Call it within `cache.changing`."""
    cache.discard(folder)
    try:
        run_helper(module, *arguments, seconds=INSTALL_SECONDS)
    finally:
        if not (environment := cache.find(folder)):
            with suppress(OSError):  # what is left is removed by the next install
                cache.discard(folder)
    if not environment:
        raise Unavailable("the install left no environment")
    return environment


def as_helper(work: Callable[[], object]) -> None:
    """The child's side of `run_helper`."""
    try:
        work()
    except Exception as error:  # rattler's errors have no common base
        print(textwrap.shorten(str(error), 400), file=sys.stderr)
        sys.exit(_LACKING_STATUS if isinstance(error, Lacking) else 1)


def run_helper(module: str, *arguments: str, seconds: float) -> None:
    """Network work goes to a child process, which an interrupt can stop at any point.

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
        kind = Lacking if finished.returncode == _LACKING_STATUS else Unavailable
        raise kind(finished.last_stderr_line or "the download was killed")
