"""The object through which a notebook runs its repro, shows its sources and measures its fix."""

import dataclasses
import importlib.metadata
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import torch
from IPython.display import display as display_object

from bugbook.core import catalog, markup, parameters, privacy, targets
from bugbook.core.errors import UsageError
from bugbook.core.records import Evidence, Outcome, Repro, Verdict
from bugbook.core.targets import Target
from bugbook.hunt.sweep.sweeping import sweep as sweep_operators
from bugbook.isolate.runner import Runner
from bugbook.isolate.verdict import judge_error
from bugbook.measure.machine import Machine
from bugbook.measure.sweep import SMALLEST_BYTES, Candidates, sizes_up_to, sweep
from bugbook.ops import route
from bugbook.releases import history, text
from bugbook.releases.job import environment_of
from bugbook.releases.result import Result
from bugbook.report import card, caveats, display, injected, sources, strip
from bugbook.report.cost import Cost

_DRY_VALUES_BYTES = 10**9  # a card runs the repro unasked, so it must stay light


def choose_machine(**given: object) -> tuple[parameters.Parameters, Machine]:
    """Check a notebook's parameters, those that papermill injected under a wrong name included."""
    injected.check_names()
    checked = parameters.parse(given)
    machine = Machine.choose(checked.device)
    machine.largest_input(checked.max_mib)  # refuse now, not after the slow cells
    return checked, machine


class Workbook:
    """docs/workbooks.md describes each method."""

    def __init__(self, bug: str | Path, *, timeout: float | None = None, **given: object) -> None:
        """`bug` is an id in the workbook, or the path of a bug's folder."""
        is_folder = isinstance(bug, Path) or bug in (".", "..") or "/" in bug
        self.bug = (
            catalog.load(Path(bug).resolve()) if is_folder else catalog.current().find(str(bug))
        )
        self.parameters, self.machine = choose_machine(**given)
        self._timeout = timeout
        self._outcomes: dict[int, Outcome] = {}  # by the number of dry GPUs
        self._catalog = catalog.around(self.bug.folder)
        if self._catalog and not self._catalog.built_in:  # for its fix and its helper modules
            sys.path += {str(self.bug.folder), str(self._catalog.folder)} - set(sys.path)

    @cached_property
    def device(self) -> torch.device:
        if self.machine.real.gpus:
            _ = self.outcome  # first, since in exclusive mode one process at a time has the GPU
        self.machine.prepare()
        return self.machine.device

    # The repro

    @property
    def outcome(self) -> Outcome:
        """What the repro does on the installed torch, in a child process."""
        return self.dry_outcome(0)

    def dry_outcome(self, gpus: int) -> Outcome:
        if gpus not in self._outcomes:
            self._outcomes[gpus] = self._run(self._target, gpus)
        return self._outcomes[gpus]

    def card(self) -> None:
        bug, machine, outcome = self.bug, self.machine, self.outcome
        record, warnings = history.current(self._target), caveats.of(self._target, outcome)
        outdated = not record and "repro.py" in history.load(bug.folder)
        trouble = machine.trouble and f" ({machine.trouble})"
        rows = {
            **card.rows(bug),
            "History": "out of date, so the verdict is not checked against it" * outdated,
            "This machine": markup.escape(f"{machine.name}{trouble}, {self._versions()}"),
            "The repro here": display.brief(outcome, only_prints=self._target.only_prints),
        }
        stored = {"repro": self._stored(outcome), "why": outcome.reason and outcome.headline}
        if bug.gpus and outcome.verdict is Verdict.CANNOT_RUN:
            dry = self.dry_outcome(bug.gpus)
            rows[f"The repro on {display.dry_gpus(bug.gpus)}"] = display.brief(dry)
            stored["dry_repro"] = self._stored(dry)
        table = markup.table(["Bug", f"`{bug.id}`"], [row for row in rows.items() if row[1]])
        display.note(
            "\n\n".join([*(f"**{warning}**" for warning in warnings), table]),
            # The site's index shows `fault` beside the verdict, where a warning belongs too.
            bug=card.facts(bug) | ({"fault": " ".join(warnings)} if warnings else {}),
            hardware=machine.name,
            device=str(machine.device),
            **stored,
        )
        self._check_history()

    def show_repro(self, script: str = "repro.py") -> None:
        source = targets.read_script(self.bug.folder / script)
        display.fixed(markup.fence(source, "python"), source)

    def run_repro(self, *, dry_gpus: int = 0) -> None:
        outcome = self.dry_outcome(dry_gpus)
        parts = [self._describe(self._target, outcome, self._where(dry_gpus))]
        needed, present = self.bug.gpus, len(self.machine.real.gpus)
        if not dry_gpus and outcome.verdict is Verdict.CANNOT_RUN and needed > present:
            parts.append(f"It needs {needed} GPU{'s' * (needed > 1)}; this run had {present}.")
        stored = {"dry_repro" if dry_gpus else "repro": self._stored(outcome)}
        display.note("\n\n".join([*parts, *caveats.of(self._target, outcome)]), **stored)
        self._check_history()

    def run_script(self, script: str) -> Outcome:
        """Run another script from the bug's folder, and show what it printed."""
        target = self._script(script)
        outcome = self._run(target)
        display.note(self._describe(target, outcome, self._where()))
        return outcome

    def run_fix(self) -> None:
        """The repro must not fail with fix.py's functions in the places that bug.toml names."""
        dry_gpus = self.bug.gpus * (self.outcome.verdict is Verdict.CANNOT_RUN)
        outcome = self._run(self._target.with_fix(), dry_gpus)
        where = f"{self._where(dry_gpus)}, with fix.py in place of {', '.join(self.bug.replaces)}"
        display.note(self._describe(self._target, outcome, where))
        lacks_a_gpu = outcome.verdict is Verdict.CANNOT_RUN and dry_gpus
        assert outcome.verdict is Verdict.ABSENT or lacks_a_gpu, f"with the fix: {outcome.detail}"

    def usage(self) -> None:
        """The repro's own time and memory, where it ran to an end of its own."""
        if self.outcome.usage and not self.outcome.reason:
            table = display.usage(self.outcome.usage, markup.escape(self._where()))
            display.note(table, usage=dataclasses.asdict(self.outcome.usage))

    def environment(self) -> None:
        rows = {
            "torch": f"{torch.__version__}, commit {torch.version.git_version[:10]}",
            "CUDA in the build": torch.version.cuda or "none",
            "Python": platform.python_version(),
            "System": f"{platform.system()} {platform.machine()}, {' '.join(platform.libc_ver())}",
            "Device": self.machine.name,
            "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        }
        self.table(["Part", "In this run"], [(k, markup.escape(v)) for k, v in rows.items()])

    @cached_property
    def _target(self) -> Target:
        return self._script("repro.py")

    def _script(self, name: str) -> Target:
        return targets.resolve(str(self.bug.folder / name), seconds=self._timeout)

    def _run(self, repro: Repro, dry_gpus: int = 0) -> Outcome:
        env = self.machine.child_environment()
        runner = Runner(dry_gpus=dry_gpus, values_bytes=_DRY_VALUES_BYTES, env=env)
        return privacy.scrub_outcome(runner.run(repro), repro.source)

    def _describe(self, target: Target, outcome: Outcome, where: str) -> str:
        return display.describe(outcome, markup.escape(where), only_prints=target.only_prints)

    def _where(self, dry_gpus: int = 0) -> str:
        hardware = display.dry_gpus(dry_gpus) if dry_gpus else self.machine.real.name
        return f"{self._versions()}, {hardware}"

    def _versions(self) -> str:
        record = history.current(self._target)
        packages = dict.fromkeys([record.package if record else "torch", "torch"])
        return ", ".join(f"{name} {_installed(name) or 'missing'}" for name in packages)

    def _stored(self, outcome: Outcome) -> dict[str, object]:
        unchecked = self._target.only_prints and outcome.verdict is Verdict.ABSENT
        return {
            **{name: getattr(outcome, name) for name in ("verdict", "evidence", "symptom")},
            "detail": "it ran to the end, but asserts nothing" if unchecked else outcome.detail,
            "torch": outcome.torch or None,
        }

    def _check_history(self) -> None:
        """Where history.json knows this release, every verdict so far must agree with it."""
        if not (record := history.current(self._target)):
            return
        version = _installed(record.package)
        options = f" --package {record.package}" * (record.package != "torch")
        options += f" --dry-gpus {record.dry_gpus}" * bool(record.dry_gpus)
        for dry_gpus, outcome in self._outcomes.items():
            # A script that picks its own device may have run on another one for the record.
            if self._target.looks_for_a_gpu and not (dry_gpus and record.dry_gpus):
                continue
            known = record.contradicted_by(outcome.verdict, version, environment_of(sys.executable))
            assert not known, (
                f"history.json has {known.verdict} for {known.release}, but on {record.package} "
                f"{version} here the repro is {outcome.verdict}: {outcome.detail}. "
                f"If that is now right, run `bugbook matrix {self.bug.id} --record{options}`."
            )

    # The reenactment

    @contextmanager
    def reenactment(self) -> Iterator[None]:
        """The block must fail as bug.toml says that the reenactment does."""
        try:
            yield
        except Exception as error:
            outcome = judge_error(type(error).__name__, str(error), self.bug.reenactment)
            if outcome.verdict is not Verdict.REPRODUCED:
                raise
            self._show_reenacted(outcome)
        else:
            raise AssertionError("the reenactment did not fail")

    def reenact_in_child(self, source: str) -> None:
        """For a reenactment that takes its process down."""
        repro = dataclasses.replace(self._target, source=source, signature=self.bug.reenactment)
        outcome = self._run(repro)
        assert outcome.verdict is Verdict.REPRODUCED, f"{outcome.verdict}: {outcome.detail}"
        self._show_reenacted(outcome)

    def _show_reenacted(self, outcome: Outcome) -> None:
        outcome = dataclasses.replace(outcome, evidence=Evidence.REENACTED)
        words = display.describe(outcome, "our faulty version, not PyTorch")
        display.note(words, reenactment=self._stored(outcome))

    # The sources

    def source(self, file: str, *names: str) -> None:
        code = sources.definitions(self.bug.folder / file, *names)
        display.fixed(markup.fence(f"# {self._place(file)}\n{code}", "python"), code)

    def diff(self, *names: str) -> None:
        """These definitions, as they change from the faulty version to the fix."""
        faulty, fix = (
            sources.definitions(self.bug.folder / file, *names) for file in ("faulty.py", "fix.py")
        )
        changes = sources.difference(faulty, fix)
        header = f"--- {self._place('faulty.py')}\n+++ {self._place('fix.py')}"
        display.fixed(markup.fence(f"{header}\n{changes}", "diff"), changes)

    def _place(self, file: str) -> str:
        if not self._catalog:
            return file
        place = (self.bug.folder / file).relative_to(self._catalog.folder)
        return f"src/bugbook/{place}" if self._catalog.built_in else str(place)

    # The cost

    def which_path(self) -> None:
        if reason := route.obstacle(self.device):
            display.note(f"In this run the fix used **torch primitives**, because {reason}.")
        elif self.machine.dry:
            display.note(
                "In this run the fix compiled its **Triton kernel** and launched it on a dry GPU. "
                "The values came from Triton's interpreter."
            )
        else:
            display.note(f"In this run the fix used its **Triton kernel**, on {self.machine.name}.")

    def measure(
        self,
        candidates: Candidates,
        make_input: Callable[[int], torch.Tensor],
        *,
        shrink: int = 1,
    ) -> Cost:
        """Check that the candidates agree, then measure them. `make_input` takes a byte count.

        `shrink` divides the largest size, for work that is slow or takes much memory.
        """
        machine = Machine(make_input(SMALLEST_BYTES).device)  # some work is for the CPU alone
        sizes = sizes_up_to(machine.largest_input(self.parameters.max_mib) // shrink)
        sample = make_input(sizes[1])
        first, *others = (function(sample) for function in candidates.values())
        for other in others:
            torch.testing.assert_close(other, first, rtol=1e-3, atol=1e-3)
        curves = sweep(candidates, make_input, sizes, self.parameters.repeats)
        return Cost(curves, machine.description, machine.evidence)

    # The releases

    def releases(self, script: str = "repro.py") -> None:
        target = self._script(script)
        if not (record := history.current(target)):
            display.note(
                f"There is no release strip for {markup.escape(script)}, because "
                f"{history.stale(self.bug.folder).get(script, 'it has not been recorded')}. "
                "`bugbook matrix FOLDER --torch SPEC --record` records one."
            )
        elif target.only_prints and not record.summary.affected:
            # A strip of ticks would call it free of the bug. What it printed is the evidence.
            lines = text.conclusions(target, record.results)
            display.note(markup.fence("\n".join(lines) or "No release gave a verdict."))
        else:
            display_object(strip.draw(record))
            display.fixed(strip.describe(record))

    def recorded(self, version: str, script: str = "repro.py") -> Result:
        result = self._record_of(script).on(version)
        if result is None:
            raise UsageError(f"history.json has nothing for {script} on {version}.")
        return result

    def show_recorded(self, version: str, script: str = "repro.py") -> None:
        result, date = self.recorded(version, script), self._record_of(script).date
        where = f"{result.package} {result.version}, recorded on {date}"
        display.fixed(self._describe(self._script(script), result, where))

    def _record_of(self, script: str) -> history.Record:
        if reason := history.stale(self.bug.folder).get(script):
            raise UsageError(f"{script}: {reason}. Run `bugbook matrix --record` on it.")
        return history.load(self.bug.folder)[script]

    # Today

    @staticmethod
    def hunt(detector: str, ops: Sequence[str]) -> set[str]:
        """Run a detector live, never on a real GPU. Returns the operators with findings."""
        findings = sweep_operators(detector, ops)
        display.note(findings._repr_markdown_())
        return {finding.op for finding in findings}

    @staticmethod
    def note(markdown: str) -> None:
        """Say something that depends on this machine."""
        display.note(markdown)

    @staticmethod
    def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Tabulate something that depends on this machine."""
        display.note(markup.table(header, rows))


def _installed(package: str) -> str:
    if package == "torch":
        return str(torch.__version__)
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return ""
