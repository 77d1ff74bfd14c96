"""Run any command on dry GPUs, with the caller's own streams, and sum up what it did."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bugbook.core import host
from bugbook.drygpu.record import DryRecord, read_record
from bugbook.drygpu.runtime import environment, share_for_values
from bugbook.process.foreground import find_program, run_in_foreground

_BUDGET = 10**9  # enough for a small model's values, and quickly passed by a large one


def run_command(command: Sequence[str], gpus: int, gpu_bytes: int) -> tuple[int, DryRecord]:
    """Returns its exit status, as a shell would give it, and what it did on the GPUs."""
    python = _interpreter(find_program(command[0]))
    budget = min(_BUDGET, share_for_values(host.free_memory()))
    env = environment(gpus, python, gpu_bytes=gpu_bytes, budget=budget, nan_reads=True)
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        log = Path(scratch, "events.tsv")
        log.touch()
        status = run_in_foreground(command, os.environ | env | {"BUGBOOK_DRY_LOG": str(log)})
        return status, read_record(log.read_text(errors="replace"))


def _interpreter(program: Path) -> Path | None:
    """The Python that a command is, or that stands beside it in a virtual environment."""
    if program.name.startswith("python"):
        return program
    in_environment = (program.parents[1] / "pyvenv.cfg").exists() if program.parents[1:] else False
    return program.with_name("python") if in_environment else None
