"""bugbook issue"""

import argparse
import sys

from bugbook.cli.common import Commands, count, seconds


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("issue", help="print a draft of a bug report for PyTorch")
    add = parser.add_argument
    add("target", metavar="TARGET", help="a bug id, a report's folder or a script")
    add("--python", metavar="PATH", help="the interpreter that fails (default: this one)")
    add("--dry-gpus", type=count, default=0, metavar="N", help="run a CUDA build on N dry GPUs")
    add("--timeout", type=seconds, metavar="SECONDS", help="default: bug.toml's, or 120")
    parser.set_defaults(handler=_issue)


def _issue(arguments: argparse.Namespace) -> int:
    from bugbook.catalog.targets import resolve
    from bugbook.scaffold.issue import draft
    from bugbook.verdict.interpreter import find_python
    from bugbook.verdict.runner import Runner

    python = None if arguments.python is None else find_python(arguments.python)
    target = resolve(arguments.target, seconds=arguments.timeout)
    made = draft(target, Runner(python, arguments.dry_gpus))
    sys.stdout.buffer.write(made.markdown.encode())  # GitHub takes UTF-8, whatever the locale
    sys.stdout.flush()
    print(*made.advice, sep="\n", file=sys.stderr)
    return 0
