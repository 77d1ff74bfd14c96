"""Time the fixes against torch: `make bench`. docs/kernels.md explains the columns."""

import importlib
import sys

import torch

from bugbook import catalog, markup
from bugbook.errors import UsageError, exit_status
from bugbook.measure import units
from bugbook.measure.benchmark import Case, copy_bandwidth, measure
from bugbook.measure.machine import Machine
from bugbook.ops import route

CPU_SHRINK = 64
_COPY_BYTES = 2**31
_HEADER = ("Work", "Ours", "torch", "Speed-up", "Target", "Of copy", "Scratch", "Tiny: ours, torch")


def cases() -> list[Case]:
    ids = [bug.id for bug in catalog.all_bugs() if (bug.folder / "benchmark.py").exists()]
    modules = [importlib.import_module(f"bugbook.bugs.{name}.benchmark") for name in ids]
    return [case for module in modules for case in module.CASES]


def main(cpu_shrink: int = CPU_SHRINK) -> int:
    machine = Machine.choose("auto")
    device, shrink = machine.device, 1 if machine.gpus else cpu_shrink
    print(f"{machine.description}. Evidence: real.")
    if not machine.gpus:
        print(f"No GPU: this is the torch-primitive path, on 1/{shrink} of each size.")
        print("It says nothing about the kernels, and the targets do not apply.")
    elif reason := route.obstacle(device):
        raise UsageError(f"the kernels cannot run, because {reason}.")
    bandwidth = copy_bandwidth(device, min(_COPY_BYTES // shrink, machine.free_bytes() // 4))
    print(f"A plain copy moves {bandwidth / 1e9:,.1f} GB/s.\n")
    rows = []
    for case in cases():
        print(f"{case.name} ...", file=sys.stderr)
        rows.append(_row(case, device, shrink, bandwidth))
    print(markup.table(_HEADER, rows))
    return 0


def _row(case: Case, device: torch.device, shrink: int, bandwidth: float) -> list[str]:
    try:
        got = measure(case, device, shrink)
    except torch.OutOfMemoryError:
        return [case.name, "cannot-run: too little memory", *["-"] * (len(_HEADER) - 2)]
    speed_up = got.torch_seconds / got.seconds
    verdict = "met" if speed_up >= case.target else "MISSED"
    return [
        case.name,
        units.duration(got.seconds),
        units.duration(got.torch_seconds),
        f"{speed_up:.3f}",
        f"{case.target:g}, {verdict}" if device.type == "cuda" else "-",
        f"{got.bytes_moved / got.seconds / bandwidth:.0%}",
        units.size(got.scratch_bytes),
        f"{units.duration(got.tiny_seconds)}, {units.duration(got.torch_tiny_seconds)}",
    ]


if __name__ == "__main__":
    sys.exit(exit_status(main))
