"""bugbook audit"""

import argparse
import sys
from pathlib import Path

from bugbook.cli.common import Commands
from bugbook.core.errors import UsageError

_HIT_STATUS = 3


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "audit",
        help="run your program, and say which of these bugs it hits",
        usage="%(prog)s [-h] [--json FILE] [--ignore ID]... -- COMMAND...",
        description="Exits with the command's status if that failed, or else with 3 on a hit.",
    )
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="also write the hits there")
    add("--ignore", action="append", default=[], metavar="ID", help="accept this bug's hits")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py")
    parser.set_defaults(handler=_audit)


def _audit(arguments: argparse.Namespace) -> int:
    from bugbook.auditing.run import audit_command
    from bugbook.core.files import prepare_folder, write_whole

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("name a command, as in: bugbook audit -- python train.py")
    if arguments.json:
        if arguments.json.is_dir():
            raise UsageError(f"--json needs a file, and {arguments.json} is a folder.")
        prepare_folder(arguments.json.parent)
    status, result = audit_command(command, arguments.ignore)
    if arguments.json:
        write_whole(arguments.json, result.to_json())
    if not result.torch:
        print(
            "bugbook: nothing was audited. The command must import torch 2.4 or later, in a "
            "Python 3.10 or later that gets its environment, without -E, -I or -S.",
            file=sys.stderr,
        )
        return status or 1
    print(f"\n{result}", file=sys.stderr)
    return status or (_HIT_STATUS if result.hits else 0)
