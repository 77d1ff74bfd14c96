"""Which releases exist. The answer is kept for a day, and for as long as the network is away."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bugbook.files import write_whole
from bugbook.releases import cache, recipe
from bugbook.releases.environments import Unavailable, run_helper, say
from bugbook.releases.result import CONDA, PYPI
from bugbook.releases.versions import order, parse, release_of

FORMAT = 1
FRESH_SECONDS = 24 * 3600
ASK_SECONDS = 180


def published() -> list[str]:
    """Every final release on either index or in the cache, oldest first."""
    found = {entry.release for entry in cache.environments()}
    for source in (CONDA, PYPI):
        path = _path(source)
        if not _read(path) or time.time() - path.stat().st_mtime > FRESH_SECONDS:
            try:
                run_helper("index", source, seconds=ASK_SECONDS)
            except Unavailable as reason:
                instead = "Using its last answer" if _read(path) else "Releases may be missing"
                say(f"Cannot list the releases on {source} ({reason}). {instead}.")
        found.update(_read(path))
    if not found:
        raise ConnectionError("cannot list the releases of torch, and the cache holds none.")
    return sorted(found, key=order)


def _path(source: str) -> Path:
    return cache.root() / "indexes" / f"{source.lower()}.json"


def _read(path: Path) -> list[str]:
    """Empty for a list that is missing, damaged or in another format: it is asked for again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        table = json.loads(path.read_bytes())
        if table["format"] == FORMAT:
            return [release for release in table["releases"] if parse(release)]
    return []


def _ask(source: str) -> None:
    from bugbook.releases import conda, wheels

    if source == CONDA:
        names = [str(record.version) for record in conda.cpu_builds()]
    else:
        with ThreadPoolExecutor() as pool:
            answers = pool.map(wheels.versions, map(recipe.dotted, recipe.WHEEL_PYTHONS))
            names = [name for answer in answers for name in answer]
    final = {release_of(name) for name in names if parse(name) and not order(name).is_prerelease}
    if not final:
        raise Unavailable("it named none")
    _path(source).parent.mkdir(parents=True, exist_ok=True)
    write_whole(_path(source), json.dumps({"format": FORMAT, "releases": sorted(final, key=order)}))


if __name__ == "__main__":
    try:
        _ask(sys.argv[1])
    except Exception as error:  # rattler's errors have no common base
        sys.exit(" ".join(str(error).split()))
