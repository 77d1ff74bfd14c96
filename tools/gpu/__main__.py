"""Run the benchmark, the tests and the notebooks on a GPU, and leave one archive."""

import argparse
import math
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bugbook import drygpu
from bugbook.cli.common import above_zero, count
from bugbook.core.errors import UsageError, exit_status
from bugbook.measure import probe
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from tools.common import ROOT
from tools.gpu import steps
from tools.gpu.progress import ARCHIVE, Progress, StepResult
from tools.gpu.steps import Step

STEP_SECONDS = 460.0
PACKING_SECONDS = 3.0  # kept back from --minutes, to stop a step and write the archive


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    deadline = time.monotonic() + 60 * arguments.minutes - PACKING_SECONDS
    every = steps.every_step()
    chosen = list(dict.fromkeys(s for name in arguments.steps for s in steps.named(name, every)))
    shown = [step for step in every if step.by_default or step in chosen]
    if arguments.list:
        print(*(step.name for step in chosen or shown), sep="\n")
        return 0
    dry_gpus = arguments.dry_gpus or drygpu.inherited()
    env = drygpu.environment(dry_gpus) if dry_gpus else {}
    try:
        machine_and_code = f"{probe.describe('cuda', env)}, code: {steps.code_digest()}"
    except UsageError as error:
        reason = str(error).removesuffix(" Use auto or cpu.")
        raise UsageError(f'{reason} To rehearse: make gpu ARGS="--dry-gpus 1"') from None
    folder = arguments.out or Path("build/gpu-rehearsal" if dry_gpus else "build/gpu")
    progress = Progress(folder, machine_and_code, shown)
    print(f"On {machine_and_code}.", file=sys.stderr)
    waiting = chosen or progress.remaining()
    for number, step in enumerate(waiting, 1):
        if (left := deadline - time.monotonic()) <= 0:
            break
        print(f"[{number}/{len(waiting)}] {step.name}: ", end="", file=sys.stderr, flush=True)
        progress.record(step, *_run(step, env, machine_and_code, left))
        print(progress.describe(step), file=sys.stderr)
    print(f"Steps: {progress.tally()}. The summary and the logs are in {folder / ARCHIVE}.")
    return int(any(progress.status(step) == "failed" for step in waiting))


def _run(
    step: Step, env: Mapping[str, str], machine_and_code: str, left: float
) -> tuple[StepResult | None, str]:
    """Run a step, and return its result and its log. It has no result if the deadline ends it."""
    if step.notebook:
        step.notebook.unlink(missing_ok=True)
    started, limits = time.monotonic(), Limits(seconds=min(STEP_SECONDS, left))
    command = [sys.executable, "-u", *step.arguments]
    finished = run_process(command, limits, env=env, cwd=ROOT)
    log = f"$ python {' '.join(step.arguments)}\n{finished.stdout}{finished.stderr}"
    if finished.exceeded == "time" and left < STEP_SECONDS:
        return None, log
    failure = finished.failure(limits)
    printed = finished.stdout.strip()
    if not step.prints_table:
        printed = printed.rpartition("\n")[2]
    output = "\n\n".join(filter(None, (printed, failure)))
    seconds = round(time.monotonic() - started, 1)
    return StepResult(not failure, seconds, output, machine_and_code), log


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("make gpu", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="default: all that have not passed yet")
    add("--minutes", type=above_zero("minutes"), default=math.inf, metavar="N", help="end by then")
    add("--list", action="store_true", help="print the steps' names")
    add("--dry-gpus", type=count, default=0, metavar="N", help="rehearse on N dry GPUs")
    add("--out", type=Path, metavar="DIR", help="default: build/gpu, or build/gpu-rehearsal")
    return parser


if __name__ == "__main__":
    sys.exit(exit_status(main))
