"""Time the fixes against torch: `make bench`. docs/kernels.md explains the columns."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Sequence

import torch

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.core import host, markup
from bugbook.core.errors import UsageError, exit_status, unknown
from bugbook.kernels import route
from bugbook.measure import benchmark, units
from bugbook.measure.benchmark import Case
from bugbook.measure.machine import Machine
from bugbook.process.command import run_process
from bugbook.process.limits import Limits

CPU_SHRINK = 64
OVERHEAD_TARGET = 1.5  # times a bare Triton launch
_COPY_BYTES = 2**31
_HEADER = ("Work", "Ours", "torch", "Speed-up", "Target", "Of copy", "Scratch", "Tiny: ours, torch")
_OVERHEAD_HEADER = ("Fix", "Ours", "Bare launch", "Ratio", "Target", "Ratio to launch alone")


def cases(ids: Sequence[str] = ()) -> list[Case]:
    bugs = discovery.built_in().all_bugs()
    known = [bug.id for bug in bugs if (bug.folder / "benchmark.py").exists()]
    for name in set(ids) - set(known):
        raise unknown("benchmark", name, known)
    modules = [importlib.import_module(f"bugbook.bugs.{name}.benchmark") for name in ids or known]
    return [case for module in modules for case in module.CASES]


def main(ids: Sequence[str] = (), cpu_shrink: int = CPU_SHRINK) -> int:
    chosen, machine = cases(ids), Machine.choose("auto")
    device, shrink = machine.device, 1 if machine.gpus else cpu_shrink
    if machine.gpus and _skipped(machine):
        return 0
    print(f"On {machine.description}. Evidence: {machine.evidence}.")
    machine.prepare()
    if not machine.gpus:
        print(f"No GPU: this is the torch-primitive path, on 1/{shrink} of each size.")
        print("It says nothing about the kernels, and the targets do not apply.")
    if machine.dry:
        print("A dry GPU has no times. Each fix was checked on a tiny input.\n")
        return _print_rows(["Work", "Scratch"], chosen, lambda case: _dry_row(case, device))
    bandwidth = benchmark.copy_bandwidth(
        device, min(_COPY_BYTES // shrink, machine.free_bytes() // 4)
    )
    print(f"A plain copy moves {bandwidth / 1e9:,.1f} GB/s.\n")
    return _print_rows(_HEADER, chosen, lambda case: _row(case, device, shrink, bandwidth))


def _skipped(machine: Machine) -> bool:
    """An old card is no fault. A missing compiler is one that the user can mend."""
    reason = route.obstacle(machine.device)
    if reason == route.OLD_GPU:
        print(f"Skipped on {machine.name}, because {reason}.")
    elif reason:
        raise UsageError(f"the kernels cannot run, because {reason}.")
    return bool(reason)


def _print_rows(
    header: Sequence[str], chosen: Sequence[Case], row_of: Callable[[Case], list[str]]
) -> int:
    """Each row as soon as it is known, so that a wrong kernel costs only its own."""
    print(markup.table(header, []), flush=True)
    status = 0
    for case in chosen:
        try:
            row = row_of(case)
        except torch.OutOfMemoryError:
            row = [case.name, "cannot-run: too little memory"]
        except Exception as error:
            traceback.print_exc()
            row, status = [case.name, f"FAILED: {type(error).__name__}"], 1
        row += ["-"] * (len(header) - len(row))
        print(markup.table(header, [row]).rpartition("\n")[2], flush=True)
    return status


def _dry_row(case: Case, device: torch.device) -> list[str]:
    benchmark.checked_tiny_input(case, device)
    return [case.name, units.size(benchmark.scratch_bytes(case, device))]


def _row(case: Case, device: torch.device, shrink: int, bandwidth: float) -> list[str]:
    got = benchmark.measure(case, device, shrink)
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


def overhead(turns: int = 1000) -> int:
    """Host time per call on tiny inputs: on a GPU where there is one, or else on a dry GPU."""
    machine = Machine.choose("auto")
    if not machine.gpus or os.environ.get("BUGBOOK_DRY_SITE"):  # which would time the interpreter
        return _overhead_on_a_dry_gpu(turns)
    if _skipped(machine):
        return 0
    machine.prepare()
    import triton

    from bugbook.measure import overhead  # imports Triton

    if triton.knobs.runtime.interpret:
        raise UsageError("Triton's interpreter makes no launch to time. Unset TRITON_INTERPRET.")
    processor = "" if machine.dry else f"{host.processor_name()} with "
    print(f"On {processor}{machine.description}, Triton {triton.__version__}.")
    print(f"Evidence: {machine.evidence}. This is the host's time per call, and not a GPU's.")
    if machine.dry:
        print("No kernel ran, and a real driver would add its own time to every launch.")
    fixes: dict[str, Case] = {}
    for case in cases():
        fixes.setdefault(case.name.partition(",")[0], case)  # without its full size
    got = overhead.measure(fixes, turns)
    rows = [
        [
            name,
            units.duration(seconds),
            units.duration(got.bare),
            f"{seconds / got.bare:.2f}",
            f"{OVERHEAD_TARGET:g}, {'met' if seconds <= OVERHEAD_TARGET * got.bare else 'MISSED'}",
            f"{seconds / got.launch_alone:.2f}",
        ]
        for name, seconds in got.ours.items()
    ]
    print(f"The launch alone, with no allocation, takes {units.duration(got.launch_alone)}.\n")
    print(markup.table(_OVERHEAD_HEADER, rows))
    return 0


def _overhead_on_a_dry_gpu(turns: int) -> int:
    try:
        env = drygpu.environment(1, values=False) | {"BUGBOOK_TRITON": "1"}
    except drygpu.Unavailable as reason:
        raise UsageError(f"there is no GPU, and {reason}.") from reason
    code = f"from bugbook import bench; exit(bench.exit_status(lambda: bench.overhead({turns})))"
    limits = Limits(seconds=600)
    finished = run_process([sys.executable, "-c", code], limits, env=env)
    print(finished.stdout, end="")
    print(finished.stderr, end="", file=sys.stderr)
    if finished.exceeded:
        raise OSError(f"the benchmark was {limits.describe(finished.exceeded)}.")
    return finished.returncode if finished.returncode >= 0 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bugbook.bench", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: every bug with a kernel")
    parser.add_argument("--overhead", action="store_true", help=overhead.__doc__)
    arguments = parser.parse_args()
    sys.exit(exit_status(overhead if arguments.overhead else lambda: main(arguments.ids)))
