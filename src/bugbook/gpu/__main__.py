"""Run the GPU tests, the benchmarks, nbval and the refresh, and leave one archive."""

import argparse
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bugbook.cli.common import count
from bugbook.core.errors import UsageError, exit_status
from bugbook.gpu import steps
from bugbook.gpu.progress import ARCHIVE, Ending, Progress
from bugbook.gpu.steps import Step
from bugbook.isolate import dry
from bugbook.isolate.process import Limits, run_process
from bugbook.isolate.verdict import describe_exit

STEP_SECONDS = 460  # with the start and the archive, under eight minutes
_PROBE = """
import sys
from bugbook.core.errors import UsageError
from bugbook.measure.machine import Machine
try:
    machine = Machine.choose("cuda")
    machine.prepare()
except UsageError as error:
    sys.exit(str(error).removesuffix(" Use auto or cpu."))
print(f"{machine.description} (evidence: {machine.evidence}), GPUs: {len(machine.gpus)}")
"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments, every = _parser().parse_args(argv), steps.every_step()
    chosen = steps.named(arguments.steps, every)
    if arguments.list:
        print(*(step.name for step in chosen or every), sep="\n")
        return 0
    dry_gpus = arguments.dry_gpus or dry.inherited()
    env = dry.environment(dry_gpus) if dry_gpus else {}
    folder = arguments.out or Path("build/gpu-rehearsal" if dry_gpus else "build/gpu")
    progress = Progress(folder, f"{_machine(env)}, code: {steps.code_digest()}")
    print(f"On {progress.setting}.", file=sys.stderr)
    progress.pack(every)
    waiting = chosen or progress.remaining(every)
    for number, step in enumerate(waiting, 1):
        print(f"[{number}/{len(waiting)}] {step.name}: ", end="", file=sys.stderr, flush=True)
        ending, log = _run(step, env, progress.setting)
        progress.record(step, ending, log)
        progress.pack(every)  # now, since the machine may be taken away at any time
        why = "" if ending.passed else f": {ending.words}"
        print(f"{progress.status(step)} in {ending.seconds:.0f} s{why}", file=sys.stderr)
    print(f"Steps: {progress.tally(every)}. The summary and the logs are in {folder / ARCHIVE}.")
    return int(any(progress.status(step) == "failed" for step in waiting))


def _machine(env: Mapping[str, str]) -> str:
    """Asked in a child, because this process must leave the GPU to the steps."""
    finished = run_process([sys.executable, "-c", _PROBE], Limits(), env=env)
    if finished.returncode:
        reason = _last_line(finished.stderr) or "torch did not answer."
        raise UsageError(f'{reason} To rehearse without a GPU: make gpu ARGS="--dry-gpus 2"')
    return _last_line(finished.stdout)


def _run(step: Step, env: Mapping[str, str], setting: str) -> tuple[Ending, str]:
    if step.product:
        step.product.unlink(missing_ok=True)
    started, limits = time.monotonic(), Limits(seconds=STEP_SECONDS)
    finished = run_process([sys.executable, *step.arguments], limits, env=env, cwd=steps.ROOT)
    passed = not (finished.returncode or finished.exceeded)
    if finished.exceeded:
        words = limits.describe(finished.exceeded)
    elif finished.returncode < 0:
        words = describe_exit(finished.returncode)
    elif step.reports:
        words = finished.stdout.strip() if passed else _last_line(finished.stderr)
    else:
        words = _last_line(finished.stdout) or _last_line(finished.stderr)
    log = f"$ python {' '.join(step.arguments)}\n{finished.stdout}{finished.stderr}"
    return Ending(passed, round(time.monotonic() - started, 1), words, setting), log


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("make gpu", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="default: all that have not passed yet")
    add("--list", action="store_true", help="print the steps' names")
    add("--dry-gpus", type=count, default=0, metavar="N", help="rehearse on N dry GPUs")
    add("--out", type=Path, metavar="DIR", help="default: build/gpu, or build/gpu-rehearsal")
    return parser


if __name__ == "__main__":
    sys.exit(exit_status(main))
