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

from bugbook.catalog.records import Repro, Symptom
from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.drygpu.record import read_record
from bugbook.process import child, sandbox
from bugbook.process.supervisor import Clock, Finished, Limits, plain_environment, start
from bugbook.verdict.judge import Run, judge
from bugbook.verdict.outcome import Outcome, Usage
from bugbook.verdict.reasons import Reason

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
        self,
        python: Path | None,
        env: Mapping[str, str],
        *,
        import_once: bool = False,
        confined: bool = False,
        dry: bool = False,
    ) -> None:
        super().__init__()
        self.confined, self._import_once = confined, import_once
        scratch = tempfile.TemporaryDirectory(prefix="bugbook-", ignore_cleanup_errors=True)
        self._scratch = Path(self.enter_context(scratch)).resolve()
        self._dry_log = self._scratch / "dry.log" if dry else None
        python = python or Path(sys.executable)
        command = [str(python), child.__file__, *["--import-once"] * import_once]
        # Spinning OpenMP threads make a busy machine hundreds of times slower.
        env = {"OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE"), **env, **_ENV}
        if self._dry_log:
            self._dry_log.touch()
            env |= {"BUGBOOK_DRY_LOG": str(self._dry_log), "BUGBOOK_DRY_JUDGED": "1"}
        if confined:
            variables = sandbox.environment(plain_environment(), env)
            command, env = sandbox.command(python, self._scratch, variables) + command, {}
        started = start(command, env=env, stdin=subprocess.PIPE, inherit=not confined)
        self._family = self.enter_context(started)

    @property
    def dead(self) -> bool:
        return self._family.killed

    def run(self, repro: Repro, memory_bytes: int) -> Outcome:
        limits = Limits(repro.seconds, memory_bytes)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (folder / "tmp").mkdir()
            work = repro.bundle.unpack(folder / "work")
            (work / child.SCRIPT).write_text(repro.source, encoding="utf-8")
            finished = self._wait_for(folder, work, repro, limits)
            status = _read(folder / "status.json")
            if status and not finished.exceeded:
                finished = replace(finished, returncode=status["code"])
            reports = [_read(folder / f"report-{rank}.json") for rank in range(repro.ranks)]
            events = _lines(folder / "checks.log")
            obstacle = Reason.DISK_FULL if shutil.disk_usage(folder).free < MIB else None
        if _READS_PAGE_COUNTS.search(repro.source) and not host.counts_shared_pages():
            obstacle = Reason.NO_PAGE_COUNTS
        record = read_record(_text(self._dry_log)) if self._dry_log else None
        report = _deciding(reports, status)
        run = Run(finished, report, events, record, obstacle)
        outcome = replace(judge(run, limits, repro), usage=_usage(report, status))
        return outcome.with_text(
            lambda text: (
                text.replace(f"{work}/", "")
                .replace(f"{folder}/work/", "")
                .replace(str(folder), "<scratch>")
            )
        )

    def _wait_for(self, folder: Path, work: Path, repro: Repro, limits: Limits) -> Finished:
        family, request = self._family, {"ranks": repro.ranks, "replaces": dict(repro.replaces)}
        may_crash = Symptom.SIGNAL in (repro.signature.symptoms or Symptom)
        request |= {"folder": str(folder), "work": str(work)}
        request["may_crash"] = may_crash or not self._import_once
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
        if exceeded or len(family.tree()) != 1 + sandbox.PROCESSES * self.confined:
            family.kill()
        finished = family.collect(limits, exceeded)
        if finished.exceeded:
            family.kill()
        return finished


def _text(path: Path) -> str:
    """A script can write here, so a link must not lead us to read for it."""
    is_plain = path.is_file() and path.resolve() == path
    return path.read_text(errors="replace") if is_plain else ""


def _lines(path: Path) -> list[dict[str, Any]]:
    found = []
    for line in _text(path).splitlines():
        with suppress(ValueError):  # cut short by the end of its process
            found.append(json.loads(line))
    return found


def _read(path: Path) -> dict[str, Any]:
    return next(iter(_lines(path)), {})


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
