"""bugbook new"""

import argparse
from pathlib import Path

from bugbook.cli.common import Commands, add_terms, count, seconds
from bugbook.core.errors import UsageError


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("new", help="turn a script or pasted text into a report folder")
    add = parser.add_argument
    add("file", metavar="FILE", help="a script, notebook, transcript or Markdown; - for stdin")
    add("--id", required=True, help="lower-case letters, digits and underscores")
    add("--out", type=Path, metavar="DIR", help="a new or empty folder (default: in your workbook)")
    add("--title", help="default: the text's own, or the id's words")
    add("--torch", metavar="SPEC", help="releases to record: 2.1.0,2.5.1 or 1.13..2.14 or all")
    add("--package", metavar="NAME==SPEC", help="record these versions of a package, not torch's")
    add("--minimize", action="store_true", help="delete the statements that it can fail without")
    add("--budget", type=seconds, metavar="SECONDS", help="for --minimize (default: 60)")
    add("--dry-gpus", type=count, default=0, metavar="N", help="run CUDA builds on N dry GPUs")
    add_terms(parser)
    parser.set_defaults(handler=_new)


def _new(arguments: argparse.Namespace) -> int:
    if arguments.budget and not arguments.minimize:
        raise UsageError("--budget is the time for --minimize. Give both, or neither.")

    from bugbook.scaffold.new import Request, create
    from bugbook.triage.bug_report import Settings

    request = Request(
        file=arguments.file,
        id=arguments.id,
        out=arguments.out,
        title=arguments.title,
        torch=arguments.torch,
        package=arguments.package,
        minimize_seconds=(arguments.budget or 60) if arguments.minimize else None,
        settings=Settings.checked(arguments.timeout, arguments.expect, arguments.trust),
        dry_gpus=arguments.dry_gpus,
    )
    print("\n".join(create(request)))
    return 0
