"""The runner's end of child.py: start it, hand it a repro, and gather how that ended."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.core.reasons import Reason
from bugbook.core.records import Outcome, Repro, Usage
from bugbook.isolate import child
from bugbook.isolate.process import Clock, Finished, Limits, start
from bugbook.isolate.verdict import judge

# Starting Python and importing torch have their own allowance, apart from the script's time.
IMPORT_SECONDS = 300
_READS_PAGE_COUNTS = re.compile(r"/smaps|memory_full_info")

_ENV = {
    "PYTHONUNBUFFERED": "1",  # keep what was printed before a crash
    "PYTHONIOENCODING": "utf-8",
    "PYTHONOPTIMIZE": "",  # it would remove the asserts
    "LIBC_FATAL_STDERR_": "1",  # older glibc sends its last words to the terminal instead
}


def find_python(name: str) -> Path:
    """The program that a --python names. It is not resolved, which would leave a venv."""
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111
    if not found:
        hint = " Name the bin/python inside it." if name and Path(name).is_dir() else ""
        raise UsageError(f"--python {name!r} is not a program that can be run.{hint}")
    return Path(found).absolute()


class Interpreter(ExitStack):
    def __init__(
        self, python: Path | None, env: Mapping[str, str], *, import_once: bool = False
    ) -> None:
        super().__init__()
        command = [python or sys.executable, child.__file__, *["--import-once"] * import_once]
        # Spinning OpenMP threads make a busy machine hundreds of times slower.
        env = {"OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE"), **env, **_ENV}
        self._family = self.enter_context(start(command, env=env, stdin=subprocess.PIPE))

    @property
    def dead(self) -> bool:
        return self._family.killed

    def run(self, repro: Repro, memory_bytes: int) -> Outcome:
        limits = Limits(repro.seconds, memory_bytes)
        with tempfile.TemporaryDirectory(prefix="bugbook-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch).resolve()
            (folder / "tmp").mkdir()
            work = repro.bundle.unpack(folder / "work")
            (work / child.SCRIPT).write_text(repro.source, encoding="utf-8")
            finished = self._wait_for(folder, work, repro, limits)
            status = _read(folder / "status.json")
            if status and not finished.exceeded:
                finished = replace(finished, returncode=status["code"])
            reports = [_read(folder / f"report-{rank}.json") for rank in range(repro.ranks)]
            disk_is_full = shutil.disk_usage(folder).free < MIB
        report = _deciding(reports, status)
        outcome = replace(judge(finished, report, limits, repro), usage=_usage(report, status))
        if outcome.symptom and disk_is_full:
            outcome = outcome.undecided(Reason.DISK_FULL)
        if _READS_PAGE_COUNTS.search(repro.source) and not host.counts_shared_pages():
            outcome = outcome.undecided(Reason.NO_PAGE_COUNTS)
        return outcome.with_text(
            lambda text: (
                text.replace(f"{work}/", "")
                .replace(f"{folder}/work/", "")
                .replace(str(folder), "<scratch>")
            )
        )

    def _wait_for(self, folder: Path, work: Path, repro: Repro, limits: Limits) -> Finished:
        family, request = self._family, {"ranks": repro.ranks, "replaces": dict(repro.replaces)}
        request |= {"folder": str(folder), "work": str(work)}
        (folder / "waiting").touch()
        clock = Clock(limits.seconds, folder / "waiting", IMPORT_SECONDS)
        try:
            assert family.root.stdin
            with suppress(BrokenPipeError):  # it has died already, and its output says why
                family.root.stdin.write(f"{json.dumps(request)}\n".encode())
            exceeded = family.watch(limits, clock.overdue, done=(folder / "status.json").exists)
        except BaseException:
            family.kill()  # before its folder goes
            raise
        if exceeded or len(family.tree()) != 1:
            family.kill()
        finished = family.collect(limits, exceeded)
        if finished.exceeded:
            family.kill()
        return finished


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _deciding(reports: list[dict[str, Any]], status: Mapping[str, Any]) -> dict[str, Any]:
    """The report of the rank that failed first. The others fail for having lost it."""
    ended = reports[int(status.get("rank", 0))]
    raised = [report for report in reports if "error" in report]
    if status.get("code", 0) < 0 or not raised:
        return ended
    return min(raised, key=lambda report: report["ended"]["time"])


def _usage(report: Mapping[str, Any], status: Mapping[str, Any]) -> Usage | None:
    if "imported" not in report or not status:
        return None
    began, imported, ended = report["began"], report["imported"], report.get("ended", status)
    return Usage(
        import_seconds=imported["time"] - began["time"],
        import_bytes=imported["peak"],
        seconds=ended["time"] - imported["time"],
        peak_bytes=max(ended["peak"], imported["peak"]),
        gpu_bytes=ended.get("gpu"),
        # torch.compile starts CUDA even for work on the CPU, but then allocates nothing there.
        used_gpu=bool(ended["gpu"] if "ended" in report else report.get("started_cuda")),
    )
