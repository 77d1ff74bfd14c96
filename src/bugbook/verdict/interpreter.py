"""Hand repros to a fork server under one Python, and gather what is needed to judge each."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from bugbook.catalog.records import Repro, Symptom
from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.drygpu import read_record
from bugbook.process.checks import SCRIPT
from bugbook.process.limits import Limits
from bugbook.process.server import ForkServer
from bugbook.process.supervisor import Message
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
        # Spinning OpenMP threads make a busy machine hundreds of times slower.
        env = {"OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE"), **env, **_ENV}
        if self._dry_log:
            self._dry_log.touch()
            env |= {"BUGBOOK_DRY_LOG": str(self._dry_log), "BUGBOOK_DRY_JUDGED": "1"}
        preload = ["torch"] if import_once else []
        server = ForkServer(
            env, python=python, preload=preload, confined_to=self._scratch if confined else None
        )
        self._server = self.enter_context(server)

    @property
    def dead(self) -> bool:
        return self._server.poll() is not None

    def run(self, repro: Repro, memory_bytes: int) -> Outcome:
        limits = Limits(repro.seconds, memory_bytes, waiting_seconds=IMPORT_SECONDS)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (folder / "tmp").mkdir()
            work = repro.bundle.unpack(folder / "work")
            (work / SCRIPT).write_text(repro.source, encoding="utf-8")
            messages = list(self._server.request(self._request(repro, folder, work), limits))
            finished, status = self._server.finish_request(), self._server.exit or {}
            obstacle = Reason.DISK_FULL if shutil.disk_usage(folder).free < MIB else None
        if _READS_PAGE_COUNTS.search(repro.source) and not host.counts_shared_pages():
            obstacle = Reason.NO_PAGE_COUNTS
        record = read_record(_text(self._dry_log)) if self._dry_log else None
        progress = _deciding_rank(_progress_by_rank(messages, repro.ranks), status)
        events = [message for message in messages if message["kind"] != "progress"]
        run = Run(finished, progress, events, record, obstacle)
        outcome = replace(judge(run, limits, repro), usage=_usage(progress, status))
        return outcome.with_text(
            lambda text: (
                text.replace(f"{work}/", "")
                .replace(f"{folder}/work/", "")
                .replace(str(folder), "<scratch>")
            )
        )

    def _request(self, repro: Repro, folder: Path, work: Path) -> dict[str, Any]:
        may_crash = Symptom.SIGNAL in (repro.signature.symptoms or Symptom)
        return {
            "folder": str(folder),
            "work": str(work),
            "ranks": repro.ranks,
            "replaces": dict(repro.replaces),
            "preloaded": self._import_once,
            "may_crash": may_crash or not self._import_once,  # at its exit
        }


def _text(path: Path) -> str:
    """Read a file that a script can write, unless it has put a link there."""
    is_plain = path.is_file() and path.resolve() == path
    return path.read_text(errors="replace") if is_plain else ""


def _progress_by_rank(messages: list[Message], ranks: int) -> list[dict[str, Any]]:
    progress: list[dict[str, Any]] = [{} for _ in range(ranks)]
    for message in messages:
        if message["kind"] == "progress":
            progress[message["rank"]].update(message)
    return progress


def _deciding_rank(ranks: list[dict[str, Any]], status: Message) -> dict[str, Any]:
    """The progress of the rank that failed first. The others fail for having lost it."""
    ended = ranks[int(status.get("rank", 0))]
    raised = [progress for progress in ranks if "error" in progress]
    if status.get("code", 0) < 0 or not raised:
        return ended
    return min(raised, key=lambda progress: progress["ended"]["time"])


def _usage(progress: Mapping[str, Any], status: Mapping[str, Any]) -> Usage | None:
    if "imported" not in progress or not status:
        return None
    began, imported, ended = progress["began"], progress["imported"], progress.get("ended", status)
    return Usage(
        import_seconds=imported["time"] - began["time"],
        import_bytes=imported["peak"],
        seconds=ended["time"] - imported["time"],
        peak_bytes=max(ended["peak"], imported["peak"]),
        gpu_bytes=ended.get("gpu"),
        # torch.compile starts CUDA even for work on the CPU, but then allocates nothing there.
        used_gpu=bool(ended["gpu"] if "ended" in progress else progress.get("started_cuda")),
    )
