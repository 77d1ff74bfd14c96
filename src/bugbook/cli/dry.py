"""bugbook dry"""

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bugbook.cli.common import Commands, above_zero, count
from bugbook.core.errors import UsageError

if TYPE_CHECKING:
    from bugbook.isolate.dry.record import Record

_MOST_GIB = 4096


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "dry",
        help="run a CUDA program on dry GPUs, where the CPU computes the values",
        usage="%(prog)s [-h] [--gpus N] [--gpu-memory GIB] -- COMMAND...",
    )
    add = parser.add_argument
    add("--gpus", type=count, default=1, metavar="N", help="default: 1")
    add(
        "--gpu-memory",
        type=above_zero("GiB"),
        default=80,
        metavar="GIB",
        help="of each GPU (default: 80)",
    )
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py")
    parser.set_defaults(handler=_dry)


def _dry(arguments: argparse.Namespace) -> int:
    from bugbook.isolate.dry.command import run_command
    from bugbook.isolate.dry.runtime import GIB

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("name a command, as in: bugbook dry -- python train.py")
    if arguments.gpu_memory > _MOST_GIB:
        raise UsageError(f"--gpu-memory is in GiB, and can be at most {_MOST_GIB}.")
    status, record = run_command(command, arguments.gpus, int(arguments.gpu_memory * GIB))
    for line in _summary(record, arguments.gpus):
        print(f"bugbook: {line}", file=sys.stderr)
    return status


def _summary(record: "Record", gpus: int) -> Iterator[str]:
    from bugbook.measure.units import size

    if "computing" in record.notes or not record.peaks:
        yield "no CUDA kernel ran, and any values came from the CPU (evidence: dry-gpu)."
    else:
        yield (
            "no CUDA kernel ran, and nothing computed in its place, so any results are "
            "meaningless. That needs torch 2.11 or later, in a Python without -E, -I or -S."
        )
    for lacking in sorted(record.lacking):
        yield f"dry GPUs lack {lacking}."
    for gpu in range(gpus):
        peaks = [
            f"{size(peak)} {kind}"
            for kind in ("allocated", "reserved")
            if (peak := record.peaks.get((kind, gpu)))
        ]
        yield f"cuda:{gpu} " + (f"peaked at {', '.join(peaks)}." if peaks else "was not used.")
