"""Options and output that several commands share."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from bugbook.hunt.detectors import DETECTORS

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def count(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def above_zero(unit: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"must be a number of {unit} above 0, not {text!r}")
        return value

    return number


seconds = above_zero("seconds")


def add_job_options(parser: argparse.ArgumentParser, default: str = "one per core") -> None:
    parser.add_argument(
        "--jobs",
        type=count,
        metavar="N",
        help=f"jobs to run at once (default: {default})",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="give the jobs to a Dask cluster")


def add_detectors(parser: argparse.ArgumentParser) -> None:
    only_if_named = [name for name, its in DETECTORS.items() if its.large or its.slow]
    parser.add_argument(
        "--detector",
        action="append",
        metavar="NAME",
        help=f"one of {', '.join(DETECTORS)} (default: all but {', '.join(only_if_named)})",
    )


def add_requirements(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with",
        dest="requirements",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="add a package, in the version that fits each release",
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def add_terms(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how a pasted script is run and judged."""
    add = parser.add_argument
    add("--expect", metavar="WHAT", help="how it fails: crash, hang, leak, memory, slow or a REGEX")
    add("--trust", action="store_true", help="run it with your own rights, and not in a sandbox")
    add("--timeout", type=seconds, default=120, metavar="SECONDS", help="per run (default: 120)")
