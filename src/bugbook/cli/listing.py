"""bugbook list"""

import argparse
import json
from dataclasses import replace

from bugbook.catalog import discovery
from bugbook.cli.common import Commands, print_table

_FIELDS = ("id", "title", "fault", "affected", "gpus", "links")


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("list", help="list the bugs, in reading order")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(handler=_list)


def _list(arguments: argparse.Namespace) -> int:
    from bugbook.releases import affected

    bugs = [
        replace(bug, affected=bug.affected or affected.of(bug).brief)
        for bug in discovery.current().all_bugs()
    ]
    if arguments.json:
        records = [{name: getattr(bug, name) for name in _FIELDS} for bug in bugs]
        print(json.dumps({"format": 1, "bugs": records}, indent=2))
    else:
        print_table(["ID", "BUG", "AFFECTED"], [(b.id, b.title, b.affected) for b in bugs])
    return 0
