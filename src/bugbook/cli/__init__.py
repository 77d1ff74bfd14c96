"""The `bugbook` command. Each subcommand is a module with an `add_parser`.

Those modules import their work inside the handler, so that `--help` and `list` start at once.
"""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from bugbook.core.errors import exit_status


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":  # before any import of what Windows lacks
        print("bugbook: this needs Linux. On Windows, use WSL.", file=sys.stderr)
        return 1
    arguments = _parser().parse_args(argv)
    return exit_status(lambda: arguments.handler(arguments))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bugbook", description="A workbook of reproducible PyTorch bug reports."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "add_parser"):
            module.add_parser(commands)
    return parser
