"""What a notebook made by `bugbook new` calls.

Such notebooks are out of our hands, so `Report` and its five public methods must keep working.
"""

import dataclasses
import platform
from functools import cache
from pathlib import Path

import torch

from bugbook import markup
from bugbook.isolate.dry import run_script_dry
from bugbook.isolate.process import Limits
from bugbook.isolate.script import run_script
from bugbook.measure import units
from bugbook.model import Evidence, Outcome, Symptom, Verdict
from bugbook.releases import history, targets, text
from bugbook.report import display
from bugbook.report.workbook import Workbook
from bugbook.reporting import caveats, privacy, usage

_STORED = ("verdict", "evidence", "symptom", "detail", "torch")


class Report:
    def __init__(self, folder: str | Path, *, timeout: float = 120, **parameters: object) -> None:
        self._book = Workbook(Path(folder), **parameters)
        self._target = targets.resolve(str(self._book.bug.repro))
        self._only_prints = caveats.only_prints(self._target)
        self._limits = Limits(seconds=timeout)
        self._env = self._book.machine.child_environment()
        self._record = history.load(Path(folder))
        self._stale = history.stale(Path(folder)).get("repro.py")
        self._ran = False
        self._book.dry_outcome = cache(self._run_dry)

    def card(self) -> None:
        book, outcome = self._book, self._outcome()
        if self._record and not self._stale and not book.bug.affected:
            summary = self._record.records["repro.py"].summary
            if summary.affected:
                book.bug = dataclasses.replace(book.bug, affected=str(summary))
        if warnings := " ".join(caveats.of(self._target, outcome)):
            # Of two records the first counts, so the site's index has this beside the verdict.
            bug = {"title": book.bug.title, "fault": warnings, "affected": book.bug.affected}
            repro = {name: getattr(outcome, name) for name in _STORED}
            display.note(f"**{warnings}**", bug=bug, repro=repro, hardware=book.machine.name)
        if not (self._only_prints and outcome.verdict is Verdict.ABSENT):
            book.card()

    def show_repro(self) -> None:
        self._book.show_repro()

    def run_repro(self, *, dry_gpus: int = 0) -> None:
        """Show the verdict and, where the repro ran to an end of its own, its time and memory."""
        source, machine = self._target.source, self._book.machine.real
        if dry_gpus:
            outcome, where = self._book.dry_outcome(dry_gpus), display.dry_gpus(dry_gpus)
        else:
            outcome, where = self._outcome(), machine.name
        where = markup.escape(f"torch {torch.__version__}, {where}")
        words = display.describe(outcome, where, only_prints=self._only_prints)
        parts = [words, *caveats.of(self._target, outcome)]
        needed = self._book.bug.gpus
        if not dry_gpus and outcome.verdict is Verdict.CANNOT_RUN and needed > len(machine.gpus):
            parts.append(
                f"It needs {needed} GPU{'s' * (needed > 1)}; this run had {len(machine.gpus)}."
            )
        display.note("\n\n".join(parts))
        ended = outcome.verdict is not Verdict.CANNOT_RUN and outcome.symptom is not Symptom.TIMEOUT
        if ended and not dry_gpus and (used := usage.measure(source, self._limits, self._env)):
            display.note(_usage_table(used, where), usage=dataclasses.asdict(used))

    def releases(self) -> None:
        if self._stale or not self._record:
            display.note(
                f"There is no release strip for repro.py, because {self._stale}. "
                "`bugbook matrix FOLDER --torch SPEC --record` records one."
            )
        elif self._only_prints and not self._record.records["repro.py"].summary.affected:
            # A strip of ticks would call it free of the bug. What it printed is the evidence.
            lines = text.conclusions(self._target, self._record.records["repro.py"].results)
            display.note(markup.fence("\n".join(lines) or "No release gave a verdict."))
        else:
            self._book.releases()

    def environment(self) -> None:
        rows = {
            "torch": f"{torch.__version__}, commit {torch.version.git_version[:10]}",
            "CUDA in the build": torch.version.cuda or "none",
            "Python": platform.python_version(),
            "System": f"{platform.system()} {platform.machine()}, {' '.join(platform.libc_ver())}",
            "Device": self._book.machine.name,
            "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        }
        cells = [(name, markup.escape(value)) for name, value in rows.items()]
        display.note(markup.table(["Part", "In this run"], cells))

    def _outcome(self) -> Outcome:
        if not self._ran:
            source, signature = self._target.source, self._target.signature
            ran = run_script(source, signature, Evidence.REAL, limits=self._limits, env=self._env)
            self._book.outcome, self._ran = self._fit_to_show(ran), True
        return self._book.outcome

    def _run_dry(self, gpus: int) -> Outcome:
        source, signature = self._target.source, self._target.signature
        return self._fit_to_show(run_script_dry(source, signature, gpus, limits=self._limits))

    def _fit_to_show(self, ran: Outcome) -> Outcome:
        if self._only_prints and ran.verdict is Verdict.ABSENT:
            ran = dataclasses.replace(ran, detail="it ran to the end, but asserts nothing")
        return privacy.scrub_outcome(ran, self._target.source)


def _usage_table(used: usage.Usage, where: str) -> str:
    grown = units.size(used.peak_bytes - used.import_bytes)
    rows = [
        ("Time", units.duration(used.seconds), units.duration(used.import_seconds)),
        ("Peak resident memory", f"{grown} more", units.size(used.import_bytes)),
    ]
    if used.gpu_bytes is not None:
        rows.append(("Peak tensor memory on the GPU", units.size(used.gpu_bytes), ""))
    table = markup.table(["Cost", "The repro itself", "Its imports, before it"], rows)
    return f"{table}\n\nFrom one more run, in a fresh process ({where})."
