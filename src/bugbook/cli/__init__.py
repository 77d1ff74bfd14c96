"""The `bugbook` command. Each subcommand is a module with an `add_parser`.

Those modules import their work inside the handler, so that `--help` and `list` start at once.
"""

import argparse
import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence

from bugbook.errors import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that children are cleaned up
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, signal.default_int_handler)
    try:
        status: int = arguments.handler(arguments)
    except UsageError as error:
        return _fail(str(error), 2)
    except OSError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)
    return status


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


def _fail(message: str, status: int) -> int:
    print(f"bugbook: {message}", file=sys.stderr)
    return status
