"""Build one environment. `environments.provide` runs this in a child, holding the cache's lock.

python -m bugbook.releases.install RELEASE SOURCE
"""

import shutil
import subprocess
import sys
from pathlib import Path

from rattler import RepoDataRecord
from rattler.exceptions import SolverError

from bugbook.process import channel
from bugbook.process.limits import describe_exit
from bugbook.releases import cache, conda, recipe, wheels
from bugbook.releases.environments import NoBuild, Unavailable, download_main
from bugbook.releases.result import CONDA, PYPI
from bugbook.releases.versions import release_of

_UNPACKED_PER_DOWNLOADED = 3
_SMALLEST_WHEEL = 600 * 10**6  # for an index that gives no sizes
# The user's own packages must not take the place of this environment's.
# conda-forge's Inductor looks for its headers under CONDA_PREFIX.
_LAUNCHER = """#!/bin/sh
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1 CONDA_PREFIX="${0%/*}/prefix"
exec "${0%/*}/prefix/bin/python" "$@"
"""


def build(release: str, source: str) -> None:
    folder = cache.folder_of(release, source)
    cache.start(folder, _LAUNCHER)
    install = _from_conda if source == CONDA else _from_pypi
    try:
        name, records = install(release, folder / "prefix")
    except Unavailable:
        raise
    except Exception as error:
        raise Unavailable(f"cannot install from {source} ({error})") from error
    _check_import(folder / "python", release, source)
    cache.mark_ready(folder, release, source, f"{source} {name}", map(conda.package_name, records))


def _from_conda(release: str, prefix: Path) -> tuple[str, list[RepoDataRecord]]:
    builds = [record for record in conda.cpu_builds() if str(record.version) == release]
    pythons = recipe.rank_pythons(release, map(conda.python_of, builds))
    if not pythons:
        raise NoBuild(f"{CONDA} has no CPU build of {release}")
    # PyTorch's own wheels use MKL, and some bugs show only there.
    for pattern in ("cpu_mkl*", "cpu*"):
        for python in pythons:
            specs = [f"pytorch =={release} {pattern}", f"python {recipe.dotted(python)}.*"]
            try:
                records = conda.solve([*specs, *recipe.companions(release)])
            except SolverError:
                continue
            _install_conda(release, records, prefix, CONDA)
            return next(str(r.build) for r in records if r.name.normalized == "pytorch"), records
    raise NoBuild(f"{CONDA} lacks packages that its build of {release} needs on this machine")


def _from_pypi(release: str, prefix: Path) -> tuple[str, list[RepoDataRecord]]:
    requirements = [f"torch=={release}", *recipe.companions(release)]
    for python in map(recipe.dotted, recipe.rank_pythons(release, recipe.WHEEL_PYTHONS)):
        try:
            size = wheels.download_size(requirements, python)
            records = conda.solve([f"python {python}.*"])
        except (wheels.NoWheel, SolverError):
            continue
        _install_conda(release, records, prefix, PYPI, wheel_bytes=size)
        wheels.install(
            requirements,
            prefix / "bin" / "python",
            lambda line: channel.send("progress", text=f"torch {release}: {line}"),
        )
        return f"wheel for Python {python}", records
    oldest = recipe.dotted(recipe.OLDEST_PYTHON)
    raise NoBuild(f"{PYPI} has no wheel of {release} for Python {oldest} or later here")


def _install_conda(
    release: str,
    records: list[RepoDataRecord],
    prefix: Path,
    source: str,
    wheel_bytes: int | None = 0,
) -> None:
    size = conda.download_size(records) + (_SMALLEST_WHEEL if wheel_bytes is None else wheel_bytes)
    _announce(release, size, source, "at least" if wheel_bytes is None else "about")

    def show(done: int) -> None:
        channel.send(
            "progress", text=f"torch {release}: {cache.readable(done)} of {cache.readable(size)}"
        )

    conda.install(records, prefix, show)


def _announce(release: str, size: int, source: str, roughly: str) -> None:
    """Say what is about to be downloaded, or refuse it if there is no room."""
    needed = _UNPACKED_PER_DOWNLOADED * size
    takes = f"the build from {source} needs {roughly} {cache.readable(needed)}"
    if needed > cache.limit():
        limit = cache.readable(cache.limit())
        raise Unavailable(f"{takes}, and the cache's limit is {limit} ({cache.LIMIT_VARIABLE})")
    if needed > (free := shutil.disk_usage(cache.root()).free):
        raise Unavailable(f"{takes}, and the cache's disk has {cache.readable(free)} free")
    channel.send(
        "progress",
        text=f"torch {release}: downloading {roughly} {cache.readable(size)} from {source}",
    )


def _check_import(python: Path, release: str, source: str) -> None:
    imported = subprocess.run(
        [python, "-c", "import torch; print(torch.__version__)"],
        capture_output=True,
        text=True,
        errors="replace",
        cwd=python.parent,
    )
    if imported.returncode:
        why = imported.stderr.strip().rpartition("\n")[2] or describe_exit(imported.returncode)
        raise NoBuild(f"the build from {source} does not import on this machine ({why})")
    if (reported := release_of(imported.stdout.split()[-1])) != release:
        raise NoBuild(f"the build from {source} calls itself {reported}")


if __name__ == "__main__":
    download_main(lambda: build(*sys.argv[1:]))
