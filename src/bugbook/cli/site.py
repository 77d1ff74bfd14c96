"""bugbook site"""

import argparse
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.cli.common import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("site", help="turn executed notebooks into a static site")
    parser.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="DIR",
        help="a folder of executed notebooks, or a report's folder (default: build/run)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/site")
    parser.set_defaults(handler=_site)


def _site(arguments: argparse.Namespace) -> int:
    from bugbook.site.build import build_site

    build = discovery.current().build
    print(f"Open {build_site(arguments.source or build / 'run', arguments.out or build / 'site')}")
    return 0
