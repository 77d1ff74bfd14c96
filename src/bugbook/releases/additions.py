"""Add packages to an interpreter without changing it: they go in a cached folder of their own.

python -m bugbook.releases.additions FOLDER PYTHON REQUIREMENT...
"""

import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from packaging.utils import canonicalize_name

from bugbook.catalog.targets import digest
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from bugbook.releases import cache, environments, recipe
from bugbook.releases.cache import Environment
from bugbook.releases.environments import Unavailable
from bugbook.releases.versions import release_of

# It runs on Python 3.7 too, which has no importlib.metadata.
_LIST_PACKAGES = """
import json, os, sys
path = [os.getenv("BUGBOOK_PACKAGES", "/"), *sys.path]
try:
    from importlib.metadata import distributions
    found = [(d.metadata["Name"], d.version) for d in distributions(path=path)]
except ImportError:
    import pkg_resources
    found = [(d.project_name, d.version) for d in pkg_resources.WorkingSet(path)]
print(json.dumps(found))
"""


def provide(python: Path, requirements: Sequence[str]) -> AbstractContextManager[Environment]:
    """An interpreter like `python`, with the versions of `requirements` that fit its torch."""
    present = _packages_of(python)
    release = release_of(present.get("torch", "none"))
    name = digest(json.dumps([str(python), present, sorted(requirements)]))[:12]
    folder = cache.folder_of(release, f"with-{name}")

    def install() -> Environment:
        return environments.install(folder, "additions", str(folder), str(python), *requirements)

    return cache.provide(release, lambda: cache.find(folder), install)


def version(python: Path, package: str) -> str:
    if found := _packages_of(python).get(canonicalize_name(package)):
        return found
    raise Unavailable(f"{package} is not installed there")


def links_to_torch(added: Environment) -> bool:
    """Whether an added package has compiled code that loads torch's libraries."""
    return any(b"libc10.so" in path.read_bytes() for path in added.folder.glob("packages/**/*.so"))


def _packages_of(python: Path) -> dict[str, str]:
    listing = run_process([python, "-c", _LIST_PACKAGES], Limits(), cwd=Path("/"))
    if listing.returncode:
        raise Unavailable(f"the interpreter cannot list its packages ({listing.last_stderr_line})")
    found = json.loads(listing.stdout.splitlines()[-1])
    # Of two copies of a package, the first on the path is the one that is imported.
    return dict(sorted({canonicalize_name(name): v for name, v in found[::-1] if name}.items()))


def _build(folder: Path, python: Path, requirements: Sequence[str]) -> None:
    from bugbook.releases import wheels

    present = _packages_of(python)
    release = release_of(present.get("torch", "none"))
    packages, base = shlex.quote(str(folder / "packages")), shlex.quote(str(python))
    cache.start(folder, f'#!/bin/sh\nBUGBOOK_PACKAGES={packages} exec {base} "$@"\n')
    (folder / "packages").mkdir()
    constraints = [f"torch=={release}", *recipe.companions(release)] if "torch" in present else []
    chosen = wheels.add(requirements, constraints, present, python, folder / "packages")
    cache.mark_ready(folder, release, "additions", f"with {', '.join(chosen)}", [])


if __name__ == "__main__":
    environments.download_main(lambda: _build(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
