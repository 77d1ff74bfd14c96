"""bugbook init"""

import argparse
from pathlib import Path

from bugbook.cli.common import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("init", help="make a workbook of your own, with one example")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--title", help="default: the folder's name")
    parser.set_defaults(handler=_init)


def _init(arguments: argparse.Namespace) -> int:
    from bugbook.scaffold.init import initialise

    print("\n".join(initialise(arguments.folder, arguments.title)))
    return 0
