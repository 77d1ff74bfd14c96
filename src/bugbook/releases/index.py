"""List the releases that exist. The list is kept for a day, or longer without a network."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bugbook.core.progress import say
from bugbook.releases import cache, recipe
from bugbook.releases.environments import Unavailable, download_main, run_download
from bugbook.releases.result import CONDA, PYPI
from bugbook.releases.versions import order, parse, release_of

FRESH_SECONDS = 24 * 3600
FETCH_SECONDS = 180


def published() -> list[str]:
    """Every final release on either index or in the cache, oldest first."""
    found = {entry.release for entry in cache.environments() if entry.source in (CONDA, PYPI)}
    for source in (CONDA, PYPI):
        path = cache.list_path(source)
        if not cache.listed(source) or time.time() - path.stat().st_mtime > FRESH_SECONDS:
            try:
                run_download("index", source, seconds=FETCH_SECONDS)
            except Unavailable as reason:
                instead = (
                    "Using its last answer" if cache.listed(source) else "Releases may be missing"
                )
                say(f"Cannot list the releases on {source} ({reason}). {instead}.")
        found.update(cache.listed(source))
    if not found:
        raise ConnectionError("cannot list the releases of torch, and the cache holds none.")
    return sorted(found, key=order)


def versions_of(package: str) -> list[str]:
    """Another package's releases for the running Python. The answer is not kept."""
    from bugbook.releases import wheels

    return wheels.versions(package)


def _fetch_list(source: str) -> None:
    from bugbook.releases import conda, wheels

    if source == CONDA:
        names = [str(record.version) for record in conda.cpu_builds()]
    else:
        with ThreadPoolExecutor() as pool:
            answers = pool.map(
                partial(wheels.versions, "torch"), map(recipe.dotted, recipe.WHEEL_PYTHONS)
            )
            names = [name for answer in answers for name in answer]
    final = {release_of(name) for name in names if parse(name) and not order(name).is_prerelease}
    if not final:
        raise Unavailable("it named none")
    cache.store_list(source, final)


if __name__ == "__main__":
    download_main(lambda: _fetch_list(sys.argv[1]))
