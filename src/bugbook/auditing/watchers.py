"""Find the watchers, and what an audit says about each one's bug or finding."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bugbook.catalog import discovery, workarounds
from bugbook.catalog.records import Bug
from bugbook.hunt.findings.paths import WATCHERS

FILE = "watch.py"


@dataclass(frozen=True)
class Advice:
    title: str
    is_silent: bool  # it gives a wrong result, and raises nothing
    workaround: str
    code: str = ""  # the workaround's lines
    fixed_in: str | None = None
    notebook: str | None = None


def bugs() -> dict[str, Bug]:
    """The built-in bugs, and those of the workbook that the working folder is in."""
    catalogs = dict.fromkeys([discovery.built_in(), discovery.current()])
    return {bug.id: bug for catalog in catalogs for bug in catalog.all_bugs()}


def files() -> dict[str, Path]:
    """Each watcher's file, by the id of its bug or its finding. A bug hides a finding."""
    paths = {name: bug.folder.absolute() / FILE for name, bug in bugs().items()}
    for path in sorted(WATCHERS.glob("*.py")):
        paths.setdefault(path.stem, path)
    return {name: path for name, path in paths.items() if path.exists()}


def advice_on(name: str) -> Advice:
    from bugbook.hunt.findings import faults  # slow to import, and needed only after a hit

    bug = bugs().get(name)
    if bug is None:
        review = next(review for review in faults.reviews() if review.id == name)
        # Only findings that give a wrong result have watchers.
        return Advice(review.title, True, review.workaround, notebook=f"{faults.PAGE}#{name}")
    catalog = discovery.around(bug.folder) or discovery.built_in()
    folders = [*(catalog.folder / folder for folder in catalog.notebooks), bug.folder]
    notebook = _first_there(folder / f"{name}.ipynb" for folder in folders)
    return Advice(
        bug.title,
        "silent" in bug.kind.lower(),
        bug.workaround,
        workarounds.lines_of(bug),
        _fixed_in(bug),
        str(notebook.resolve()) if notebook else None,
    )


def without_a_watcher() -> list[str]:
    """The bugs that have none, but for those that were gone before the audit's oldest torch."""
    from bugbook.releases import affected
    from bugbook.releases.versions import order

    def is_old(bug: Bug) -> bool:
        its = affected.of(bug)
        having = its.that_are(affected.Standing.SEEN, affected.Standing.REPORTED)
        return its.package == "torch" and all(order(name) < order("2.4.0") for name in having)

    watched = files()
    return [name for name, bug in bugs().items() if name not in watched and not is_old(bug)]


def _fixed_in(bug: Bug) -> str | None:
    """The first release without it, unless another of its scripts still fails from then on."""
    from bugbook.releases import affected, history
    from bugbook.releases.versions import order

    first = affected.of(bug).gone_by
    failing = (name for its in history.load(bug.folder).values() for name in its.summary.affected)
    return first if first and all(order(name) < order(first) for name in failing) else None


def _first_there(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)
