"""Run any command on dry GPUs, with the caller's own streams, and sum up what it did."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.drygpu.record import DryRecord, read_record
from bugbook.drygpu.runtime import environment, share_for_values

_BUDGET = 10**9  # enough for a small model's values, and quickly passed by a large one


def run_command(command: Sequence[str], gpus: int, gpu_bytes: int) -> tuple[int, DryRecord]:
    """Returns its exit status, as a shell would give it, and what it did on the GPUs."""
    program = shutil.which(command[0])
    if program is None:
        hint = f" Did you mean: python {command[0]}?" if command[0].endswith(".py") else ""
        raise UsageError(f"there is no command {command[0]!r}.{hint}")
    python = _interpreter(Path(program).absolute())
    budget = min(_BUDGET, share_for_values(host.free_memory()))
    env = environment(gpus, python, gpu_bytes=gpu_bytes, budget=budget, nan_reads=True)
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        log = Path(scratch, "events.tsv")
        log.touch()
        with subprocess.Popen(
            command, env=os.environ | env | {"BUGBOOK_DRY_LOG": str(log)}
        ) as child:
            # A terminal sends its Ctrl-C to the command too, which may want to survive it.
            signal.signal(signal.SIGINT, lambda *_: None)
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda received, _: child.send_signal(received))
        status = child.returncode if child.returncode >= 0 else 128 - child.returncode
        return status, read_record(log.read_text(errors="replace"))


def _interpreter(program: Path) -> Path | None:
    """The Python that a command is, or that stands beside it in a virtual environment."""
    if program.name.startswith("python"):
        return program
    in_environment = (program.parents[1] / "pyvenv.cfg").exists() if program.parents[1:] else False
    return program.with_name("python") if in_environment else None
