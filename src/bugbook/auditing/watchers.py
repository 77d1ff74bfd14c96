"""Find the watchers, and what an audit says about each one's bug or finding."""

from collections.abc import Iterable
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.catalog.records import Bug
from bugbook.hunt.findings import paths
from bugbook.releases.versions import order, release_of

FILE = "watch.py"


def bugs() -> dict[str, Bug]:
    """The watched findings, the built-in bugs, and those of the working folder's workbook."""
    catalogs = dict.fromkeys([discovery.built_in(), discovery.current()])
    every = [*paths.watched(), *(bug for catalog in catalogs for bug in catalog.all_bugs())]
    return {bug.id: bug for bug in every}


def file_of(bug: Bug) -> Path | None:
    path = bug.folder.absolute() / FILE
    return path if path.exists() else None


def page_of(bug: Bug) -> str | None:
    """Its notebook, or a finding's section in the list of findings."""
    if bug.folder.parent == paths.WATCHED:
        return f"{paths.PAGE}#{bug.id}"
    catalog = discovery.around(bug.folder) or discovery.built_in()
    folders = [*(catalog.folder / folder for folder in catalog.notebooks), bug.folder]
    notebooks = (folder / f"{bug.id}.ipynb" for folder in folders)
    return next((str(path.resolve()) for path in notebooks if path.exists()), None)


def is_ruled_out(bug: Bug, versions: Iterable[str]) -> bool:
    """Whether its history clears each of these versions of torch."""
    from bugbook.releases import affected  # slow, so not before the program starts

    its = affected.of(bug)
    free = its.that_are(affected.Standing.ABSENT, affected.Standing.UNLIKELY)
    newest = list(its.standings)[-1] if its.standings else ""  # which speaks for later ones too
    releases = (min(release_of(version), newest, key=order) for version in versions)
    return its.package == "torch" and all(release in free for release in releases)


def fixed_in(bug: Bug) -> str | None:
    from bugbook.releases import affected

    return affected.of(bug).gone_by or None
