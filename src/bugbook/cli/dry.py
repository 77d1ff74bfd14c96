"""bugbook dry"""

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bugbook.cli.common import Commands, above_zero, count
from bugbook.core.errors import UsageError

if TYPE_CHECKING:
    from bugbook.drygpu import DryRecord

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
        help="that torch may use on each GPU (default: 80)",
    )
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py")
    parser.set_defaults(handler=_dry)


def _dry(arguments: argparse.Namespace) -> int:
    from bugbook.drygpu import run_command

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("name a command, as in: bugbook dry -- python train.py")
    if arguments.gpu_memory > _MOST_GIB:
        raise UsageError(f"--gpu-memory is in GiB, and can be at most {_MOST_GIB}.")
    status, record = run_command(command, arguments.gpus, int(arguments.gpu_memory * 2**30))
    for line in _summary(record, arguments.gpus, status):
        print(f"bugbook: {line}", file=sys.stderr)
    return status


def _summary(record: "DryRecord", gpus: int, status: int) -> Iterator[str]:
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
    if "nan-read" in record.notes:
        yield "some numbers read as NaN. If the program branched on one, its peak may differ."
    if "scaler-stepped" in record.notes:
        yield "GradScaler could not look for overflows, so it took every step."
    partial = "the command failed" if status else "it ran out of memory"
    is_partial = status or "out-of-memory" in record.notes
    for gpu in range(gpus):
        peaks = ", ".join(
            f"{size(peak)} {kind}"
            for kind in ("allocated", "reserved")
            if (peak := record.peaks.get((kind, gpu)))
        )
        if not peaks:
            yield f"cuda:{gpu} was not used."
        elif is_partial:
            yield f"cuda:{gpu} had reached {peaks}. This peak is partial, because {partial}."
        else:
            yield f"cuda:{gpu} peaked at {peaks}."
    if record.peaks:
        yield (
            "a real card needs more on top: the CUDA context (0.3 to 1 GiB for each process), "
            "and any workspaces of cuDNN and NCCL. Give --gpu-memory the card's size less those."
        )
