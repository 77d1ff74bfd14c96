"""Time the kernels against torch: `make bench`. docs/kernels.md explains the columns."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Sequence

import torch

from bugbook import drygpu
from bugbook.core import host, markup
from bugbook.core.errors import UsageError, exit_status, unknown
from bugbook.kernels import route
from bugbook.measure import units
from bugbook.measure.machine import Machine
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from tools import benchmark
from tools.benchmark import Benchmark
from tools.common import ROOT, kernel_bugs

CPU_SHRINK = 64
OVERHEAD_TARGET = 1.5  # times a bare Triton launch
_COPY_BYTES = 2**31
_HEADER = ("Work", "Ours", "torch", "Speed-up", "Target", "Of copy", "Scratch", "Tiny: ours, torch")
_OVERHEAD_HEADER = ("Fix", "Ours", "Bare launch", "Ratio", "Target", "Ratio to launch alone")


def cases(ids: Sequence[str] = ()) -> list[Benchmark]:
    known = kernel_bugs()
    for name in set(ids) - set(known):
        raise unknown("benchmark", name, known)
    modules = [importlib.import_module(f"tools.benchmarks.{name}") for name in ids or known]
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
    """Whether the GPU is too old for the kernels. Any obstacle that the user can mend raises."""
    reason = route.obstacle(machine.device)
    if reason == route.OLD_GPU:
        print(f"Skipped on {machine.name}, because {reason}.")
    elif reason:
        raise UsageError(f"the kernels cannot run, because {reason}.")
    return bool(reason)


def _print_rows(
    header: Sequence[str], chosen: Sequence[Benchmark], row_of: Callable[[Benchmark], list[str]]
) -> int:
    """Print each row as soon as it is measured. A case that fails does not stop the others."""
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


def _dry_row(case: Benchmark, device: torch.device) -> list[str]:
    benchmark.checked_tiny_input(case, device)
    return [case.name, units.size(benchmark.scratch_bytes(case, device))]


def _row(case: Benchmark, device: torch.device, shrink: int, bandwidth: float) -> list[str]:
    measured = benchmark.measure(case, device, shrink)
    speed_up = measured.torch_seconds / measured.seconds
    return [
        case.name,
        units.duration(measured.seconds),
        units.duration(measured.torch_seconds),
        f"{speed_up:.3f}",
        _target(case.target, met=speed_up >= case.target) if device.type == "cuda" else "-",
        f"{measured.bytes_moved / measured.seconds / bandwidth:.0%}",
        units.size(measured.scratch_bytes),
        f"{units.duration(measured.tiny_seconds)}, {units.duration(measured.torch_tiny_seconds)}",
    ]


def _target(target: float, met: bool) -> str:
    return f"{target:g}, {'met' if met else 'MISSED'}"


def overhead(turns: int = 1000) -> int:
    """Time the host's part of a call on tiny inputs, on a GPU or else on a dry GPU."""
    machine = Machine.choose("auto")
    if not machine.gpus or os.environ.get("BUGBOOK_DRY_SITE"):  # which would time the interpreter
        return _overhead_on_a_dry_gpu(turns)
    if _skipped(machine):
        return 0
    machine.prepare()
    import triton

    from tools import overhead  # imports Triton

    if triton.knobs.runtime.interpret:
        raise UsageError("Triton's interpreter makes no launch to time. Unset TRITON_INTERPRET.")
    processor = "" if machine.dry else f"{host.processor_name()} with "
    print(f"On {processor}{machine.description}, Triton {triton.__version__}.")
    print(f"Evidence: {machine.evidence}. This is the host's time per call, and not a GPU's.")
    if machine.dry:
        print("No kernel ran, and a real driver would add its own time to every launch.")
    fixes: dict[str, Benchmark] = {}
    for case in cases():
        fixes.setdefault(case.name.partition(",")[0], case)  # without its full size
    measured = overhead.measure(fixes, turns)
    rows = [
        [
            name,
            units.duration(seconds),
            units.duration(measured.bare),
            f"{seconds / measured.bare:.2f}",
            _target(OVERHEAD_TARGET, met=seconds <= OVERHEAD_TARGET * measured.bare),
            f"{seconds / measured.launch_alone:.2f}",
        ]
        for name, seconds in measured.ours.items()
    ]
    print(f"The launch alone, with no allocation, takes {units.duration(measured.launch_alone)}.\n")
    print(markup.table(_OVERHEAD_HEADER, rows))
    return 0


def _overhead_on_a_dry_gpu(turns: int) -> int:
    try:
        env = drygpu.environment(1, values=False) | {"BUGBOOK_TRITON": "1"}
    except drygpu.Unavailable as reason:
        raise UsageError(f"there is no GPU, and {reason}.") from reason
    code = f"from tools import bench; exit(bench.exit_status(lambda: bench.overhead({turns})))"
    limits = Limits(seconds=600)
    finished = run_process([sys.executable, "-c", code], limits, env=env, cwd=ROOT)
    print(finished.stdout, end="")
    print(finished.stderr, end="", file=sys.stderr)
    if finished.exceeded:
        raise OSError(f"the benchmark was {limits.describe(finished.exceeded)}.")
    return finished.returncode if finished.returncode >= 0 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.bench", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: every bug with a kernel")
    parser.add_argument("--overhead", action="store_true", help=overhead.__doc__)
    arguments = parser.parse_args()
    sys.exit(exit_status(overhead if arguments.overhead else lambda: main(arguments.ids)))
