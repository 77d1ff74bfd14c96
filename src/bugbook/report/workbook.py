"""`Workbook`: what a bug's notebook calls to run its repro, and show its sources and history."""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import torch
from IPython.display import display as display_object

from bugbook.catalog import discovery, targets
from bugbook.core import markup
from bugbook.core.errors import UsageError
from bugbook.releases import history, text
from bugbook.releases.job import Build
from bugbook.releases.matrix import builds_for
from bugbook.releases.result import Result
from bugbook.report import card, display, magic, sources, strip
from bugbook.report.notebook import Notebook
from bugbook.report.repros import Repros
from bugbook.verdict.judge import judge_error
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason

# It is printed, so that nbval still fails on a stored reenactment that has stopped failing.
_NOT_SHOWN = "Nothing failed, so this input does not show the bug."


class Workbook(Notebook):
    """docs/workbooks.md describes each method."""

    def __init__(self, bug: str | Path, *, timeout: float | None = None, **given: object) -> None:
        """`bug` is an id in the workbook, or the path of a bug's folder."""
        is_folder = isinstance(bug, Path) or bug in (".", "..") or "/" in bug
        self.bug = (
            discovery.load(Path(bug).resolve()) if is_folder else discovery.current().find(str(bug))
        )
        super().__init__(**given)
        machine = self.machine
        self._repros = Repros(
            self.bug, timeout, machine.child_environment(), machine.real_gpu, self._missing_gpus()
        )
        magic.use(self._repros)
        self._catalog = discovery.around(self.bug.folder)
        if self._catalog and not self._catalog.built_in:  # for its fix and its helper modules
            sys.path += {str(self.bug.folder), str(self._catalog.folder)} - set(sys.path)

    def _missing_gpus(self) -> Outcome | None:
        """The outcome that the repro must have, if this machine has too few GPUs for it."""
        present = len(self.machine.real.gpus)
        if present >= self.bug.gpus or self.machine.trouble:
            return None
        none = Reason.NO_GPU if torch.backends.cuda.is_built() else Reason.NO_CUDA
        reason, version = Reason.TOO_FEW_GPUS if present else none, str(torch.__version__)
        return Outcome(Verdict.CANNOT_RUN, Evidence.REAL, reason=reason, torch=version)

    @cached_property
    def device(self) -> torch.device:
        if self.machine.real.gpus:
            _ = self.outcome  # first, since in exclusive mode one process at a time has the GPU
        return super().device

    # The repro

    @property
    def outcome(self) -> Outcome:
        """What the repro does on the installed torch, in a child process."""
        return self.dry_outcome(0)

    def dry_outcome(self, gpus: int) -> Outcome:
        return self._repros.latest(self._repros.script(), gpus)

    def card(self) -> None:
        bug, machine, target = self.bug, self.machine, self._repros.script()
        runs = {0: self.outcome}
        if dry_gpus := self._repros.dry_gpus_to_try(target, runs[0]):
            runs[dry_gpus] = self.dry_outcome(dry_gpus)
        outdated = not history.expected(target) and "repro.py" in history.load(bug.folder)
        trouble = machine.trouble and f" ({machine.trouble})"
        versions = self._repros.versions(torch=torch.__version__)
        hardware = display.hardware(runs[0], machine.real_gpu)
        rows = {
            **card.rows(bug),
            "History": "out of date, so the verdict is not checked against it" if outdated else "",
            "This run": markup.escape(f"{hardware}{trouble}, {versions}"),
        }
        stored: dict[str, object] = {"why": runs[0].reason and runs[0].headline}
        for gpus, outcome in runs.items():
            place = f"on {display.count(gpus, 'dry GPU')}" if gpus else "here"
            rows[f"The bug {place}"] = display.brief(outcome)
            stored["dry_repro" if gpus else "repro"] = _for_results(outcome)
        rows["Its files"] = markup.inline(f"`{self._place('')}/`") if self._catalog else ""
        header = ["Bug", f"`{bug.id}`"]
        table = markup.table(header, [row for row in rows.items() if row[1]])
        display.note(
            "\n\n".join([*card.advice(bug), table, display.KEY]),
            bug=card.facts(bug),
            hardware=hardware,
            device=str(machine.device) if runs[0].used_a_real_gpu else "cpu",
            **stored,
        )
        for gpus, outcome in runs.items():
            self._repros.check(target, outcome, gpus)

    def show_repro(self, script: str = "repro.py") -> None:
        source = targets.read_script(self.bug.folder / script)
        display.fixed(markup.fence(source, "python"), source)

    def run_repro(self, *, dry_gpus: int = 0, version: str | None = None) -> None:
        """Run repro.py and show its verdict: here, or on that version of its package."""
        target = self._repros.script()
        if version is not None:
            self._repros.show(target, dry_gpus, self._build(version))
            return
        outcome = self._repros.fresh(target, dry_gpus)
        parts = [self._repros.describe(outcome, dry_gpus)]
        needed, present = self.bug.gpus, len(self.machine.real.gpus)
        if not dry_gpus and outcome.verdict is Verdict.CANNOT_RUN and needed > present:
            parts.append(f"It needs {display.count(needed, 'GPU')}; this run had {present}.")
        stored = {"dry_repro" if dry_gpus else "repro": _for_results(outcome)}
        display.note("\n\n".join(parts), **stored)
        self._repros.check(target, outcome, dry_gpus)

    def _build(self, version: str) -> Build:
        """That version of the package that the history is about, or else of torch."""
        record = history.expected(self._repros.script())
        return builds_for(None, package=f"{record.package if record else 'torch'}=={version}")[-1]

    def run_script(self, script: str) -> Outcome:
        """Run another script from the bug's folder, and show what it printed."""
        target = self._repros.script(script)
        outcome = self._repros.run(target)
        display.note(self._repros.describe(outcome))
        return outcome

    def live(self, script: str) -> Outcome:
        """Run a script for a plot, in silence. If it cannot run, take its newest recorded run."""
        target = self._repros.script(script)
        outcome = self._repros.run(target)
        if dry_gpus := self._repros.dry_gpus_to_try(target, outcome):
            outcome = self._repros.run(target, dry_gpus)
        if outcome.symptom or outcome.ran_to_its_end:
            return outcome
        ran = [r for r in self._record_of(script).results if r.symptom or r.ran_to_its_end]
        assert ran, f"{script} cannot run: {outcome.detail}"
        why = f"{script} cannot run here, because {outcome.headline}"
        display.note(markup.escape(f"{why}. This uses its recorded run on {ran[-1].release}."))
        return ran[-1]

    def run_fix(self, version: str | None = None) -> None:
        """Run the repro with fix.py in place, here or on that version. It must pass."""
        target = self._repros.script()
        build = None if version is None else self._build(version)
        before = self._repros.latest(target, 0, build)
        if dry_gpus := self.bug.gpus if build else self._repros.dry_gpus_to_try(target, before):
            before = self._repros.latest(target, dry_gpus, build)
        outcome = self._repros.run(target.with_fix(elsewhere=bool(build)), dry_gpus, build)
        patched = f", with fix.py in place of {', '.join(self.bug.replaces)}"
        where = self._repros.where(outcome, dry_gpus) + patched
        words = [display.describe(outcome, where)]
        if before.verdict is not Verdict.REPRODUCED:
            words.append(
                f"**That proves nothing: without the fix, the repro is {before.verdict}.** "
                '`book.run_fix("VERSION")` tries it on a release that has the bug.'
            )
        display.note("\n\n".join(words))
        lacks_a_gpu = outcome.verdict is Verdict.CANNOT_RUN and (dry_gpus or self.bug.gpus)
        assert outcome.ran_to_its_end or lacks_a_gpu, f"with the fix: {outcome.detail}"

    def usage(self) -> None:
        """Show the repro's time and memory, unless it was stopped or could not run."""
        if (outcome := self.outcome).usage and (outcome.ran_to_its_end or not outcome.reason):
            table = display.usage(outcome.usage, self._repros.where(outcome))
            display.note(table, usage=dataclasses.asdict(outcome.usage))

    # The reenactment

    @contextmanager
    def reenactment(self) -> Iterator[None]:
        """Show the block's failure, which must match [reenactment] in bug.toml."""
        try:
            yield
        except Exception as error:
            outcome = judge_error(type(error).__name__, str(error), self.bug.reenactment)
            if outcome.verdict is not Verdict.REPRODUCED:
                raise
            self._show_reenacted(outcome)
        else:
            print(_NOT_SHOWN)

    def reenact_in_child(self, source: str) -> None:
        """Run a reenactment that takes its process down."""
        target = self._repros.script()
        repro = dataclasses.replace(target, source=source, signature=self.bug.reenactment)
        outcome = self._repros.run(repro)
        if outcome.ran_to_its_end and not outcome.symptom:
            print(_NOT_SHOWN)
            return
        assert outcome.verdict is Verdict.REPRODUCED, f"{outcome.verdict}: {outcome.detail}"
        self._show_reenacted(outcome)

    def _show_reenacted(self, outcome: Outcome) -> None:
        outcome = dataclasses.replace(outcome, evidence=Evidence.REENACTED)
        words = display.describe(outcome, "our faulty version, not PyTorch")
        display.note(words, reenactment=_for_results(outcome))

    # The sources

    def source(self, file: str, *names: str) -> None:
        code = sources.definitions(self.bug.folder / file, *names)
        display.fixed(markup.fence(f"# {self._place(file)}\n{code}", "python"), code)

    def diff(self, *names: str) -> None:
        """Show how these definitions change from the faulty version to the fix."""
        faulty, fix = (
            sources.definitions(self.bug.folder / file, *names) for file in ("faulty.py", "fix.py")
        )
        changes = sources.difference(faulty, fix)
        header = f"--- {self._place('faulty.py')}\n+++ {self._place('fix.py')}"
        display.fixed(markup.fence(f"{header}\n{changes}", "diff"), changes)

    def _place(self, file: str) -> str:
        """Its path in the repository."""
        if not self._catalog:
            return file
        place = (self.bug.folder / file).relative_to(self._catalog.folder)
        return f"src/bugbook/{place}" if self._catalog.built_in else str(place)

    # The releases

    def releases(self, script: str = "repro.py") -> None:
        target = self._repros.script(script)
        if not (record := history.current(target)):
            display.note(
                f"There is no release strip for {markup.escape(script)}, because "
                f"{history.stale(self.bug.folder).get(script, 'it has not been recorded')}. "
                "`bugbook matrix FOLDER --torch SPEC --record` records one."
            )
        elif record.only_prints:
            # A strip of ticks would call it free of the bug. What it printed is the evidence.
            lines = text.outputs(record.results)
            display.note(markup.fence("\n".join(lines) or "No release gave a verdict."))
        else:
            display_object(strip.draw(record))
            words = strip.describe(record)
            shown = words.replace("**", "")  # nbval compares `words`, as stored notebooks have them
            display.fixed(f"{shown}\n\n{card.how_known(self.bug, record)}".strip(), words)

    def recorded(self, version: str, script: str = "repro.py") -> Result:
        result = self._record_of(script).on(version)
        if result is None:
            raise UsageError(f"history.json has nothing for {script} on {version}.")
        return result

    def show_recorded(self, version: str, script: str = "repro.py") -> None:
        result, record = self.recorded(version, script), self._record_of(script)
        target = self._repros.script(script)
        where = f"{result.package} {result.version}, recorded on {record.date}"
        changed = "" if history.current(target) else f", before {script} or its signature changed"
        display.fixed(display.describe(result, f"{where}{changed}"))

    def _record_of(self, script: str) -> history.ScriptHistory:
        if not (record := history.load(self.bug.folder).get(script)):
            raise UsageError(
                f"{script} has not been recorded. `bugbook matrix --record` does that."
            )
        return record


def _for_results(outcome: Outcome) -> dict[str, object]:
    """What `bugbook run` copies from a notebook's outputs into results.json."""
    return {
        **{name: getattr(outcome, name) for name in ("verdict", "evidence", "symptom", "detail")},
        "torch": outcome.torch or None,
    }
