"""The %%repro cell magic."""

import ast
import shlex
import traceback
import warnings
from dataclasses import replace

from IPython.core import error
from IPython.core.magic import no_var_expand
from IPython.core.magic_arguments import MagicArgumentParser

from bugbook.core import markup
from bugbook.core.errors import UsageError
from bugbook.releases.matrix import builds_for
from bugbook.report import display
from bugbook.report.repros import Repros

_MOST_RELEASES = 4  # each may be a download of gigabytes
_repros = Repros()


def use(repros: Repros) -> None:
    """Judge later cells as that bug's. Each new `Workbook` calls this."""
    global _repros
    _repros = repros


@no_var_expand
def repro(line: str, cell: str) -> None:
    """Run this cell in a child process and show its verdict, so that a crash is an output.

    --torch VERSION     on that release, which is downloaded on first use
    --dry-gpus N        on stand-in GPUs, which need no hardware
    --timeout SECONDS   by default, what bug.toml says or else 120
    """
    parser = MagicArgumentParser("%%repro")
    for flag, kind in (("--torch", str), ("--dry-gpus", int), ("--timeout", float)):
        parser.add_argument(flag, type=kind)
    try:
        options = parser.parse_args(shlex.split(line, comments=True))
    except (error.UsageError, ValueError) as fault:
        usage = "%%repro [--torch VERSION] [--dry-gpus N] [--timeout SECONDS]"
        raise UsageError(f"{fault}. Write {usage}.") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(f"\n{cell}", "the cell")  # whose first line is the magic's
    except SyntaxError as typo:
        words = "".join(traceback.format_exception_only(typo)).rstrip()
        display.fixed(f"This cell was not run.\n\n{markup.fence(words)}", words)
        return
    target = _repros.cell(cell)
    if options.timeout is not None:
        if not 0 < options.timeout <= 86_400:
            raise UsageError("--timeout must be over 0 seconds, and at most a day.")
        target = replace(target, seconds=options.timeout)
    builds = [] if options.torch is None else builds_for(options.torch)
    if len(builds) > _MOST_RELEASES:
        raise UsageError(
            f"--torch {options.torch} names {len(builds)} releases, and a cell takes at most "
            f"{_MOST_RELEASES}. `bugbook matrix` takes any number."
        )
    try:
        for build in builds:
            _repros.show(target, options.dry_gpus or 0, build)
        if not builds:
            _repros.show(target, options.dry_gpus or 0)
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None  # without the frames that were waiting
