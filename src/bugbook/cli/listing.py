"""bugbook list"""

import argparse
import json
from typing import TYPE_CHECKING, Any

from bugbook.catalog import discovery, workarounds
from bugbook.catalog.records import Bug
from bugbook.cli.common import Commands, print_table

if TYPE_CHECKING:
    from bugbook.releases.affected import Affected

_FIELDS = ("id", "title", "fault", "gpus", "links", "trigger", "workaround")
_CELLS = {
    "seen": "yes",
    "reported": "reported",
    "likely": "(yes)",
    "absent": "no",
    "unlikely": "(no)",
    "unknown": "?",
}


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("list", help="list the bugs, in reading order")
    parser.add_argument(
        "--torch",
        metavar="VERSION[,VERSION]",
        help="the bugs of one release, or what changes between two; 2.6 means its last patch",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(handler=_list)


def _list(arguments: argparse.Namespace) -> int:
    from bugbook.hunt.findings import paths
    from bugbook.releases import affected, upgrade

    releases = [] if arguments.torch is None else upgrade.releases_in(arguments.torch)
    catalog = discovery.current()
    findings = paths.watched() if releases and catalog.built_in else []
    bugs = [(bug, affected.of(bug)) for bug in (*catalog.all_bugs(), *findings)]
    if releases:
        bugs = [(bug, its) for bug, its in bugs if upgrade.concerns(its, releases)]
    changes = upgrade.changes({bug.id: its for bug, its in bugs}, releases)
    if arguments.json:
        records = [_record(bug, its, releases) for bug, its in bugs]
        print(json.dumps({"format": 1, "bugs": records, **changes}, indent=2))
    elif releases:
        rows = [(b.id, b.title, *(_CELLS[its.standings[r]] for r in releases)) for b, its in bugs]
        print_table(["ID", "BUG", *releases], rows)
        print()
        if any(cell.startswith("(") for row in rows for cell in row[2:]):
            print("An answer in brackets is inferred from the nearest releases that were run.")
        for verb, ids in changes.items():
            print(f"Going from {releases[0]} to {releases[1]} {verb}: {', '.join(ids) or 'none'}.")
    else:
        rows = [(bug.id, bug.title, bug.affected or its.brief) for bug, its in bugs]
        print_table(["ID", "BUG", "AFFECTED"], rows)
    return 0


def _record(bug: Bug, its: "Affected", releases: list[str]) -> dict[str, Any]:
    record = {name: getattr(bug, name) for name in _FIELDS}
    record["affected"] = bug.affected or its.brief
    record["workaround_code"] = workarounds.lines_of(bug)
    if releases:
        record["torch"] = {release: its.standings[release] for release in releases}
    return record
