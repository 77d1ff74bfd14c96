"""The object through which a notebook runs its repro, shows its sources and measures its fix."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import torch
from IPython.core.getipython import get_ipython
from IPython.display import display as display_object

from bugbook import catalog, hunt, markup, parameters
from bugbook.errors import UsageError
from bugbook.isolate.dry import run_script_dry
from bugbook.isolate.script import run_script
from bugbook.isolate.verdict import judge_error
from bugbook.measure.machine import Machine
from bugbook.measure.sweep import SMALLEST_BYTES, Candidates, sizes_up_to, sweep
from bugbook.model import Evidence, Outcome, Signature, Verdict
from bugbook.ops import route
from bugbook.releases import history
from bugbook.releases.result import Result
from bugbook.releases.targets import read_script, resolve
from bugbook.report import display, sources, strip
from bugbook.report.cost import Cost

_DECIDED = (Verdict.REPRODUCED, Verdict.ABSENT)


def choose_machine(**given: object) -> tuple[parameters.Parameters, Machine]:
    """Check a notebook's parameters, those that papermill injected under a wrong name included."""
    shell = get_ipython()
    for cell in shell.user_ns["In"] if shell else ():
        if cell.startswith("# Parameters\n"):
            names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
            parameters.check_names(name.id for name in names if isinstance(name.ctx, ast.Store))
    checked = parameters.parse(given)
    machine = Machine.choose(checked.device)
    machine.largest_input(checked.max_mib)  # refuse now, not after the slow cells
    return checked, machine


class Workbook:
    def __init__(self, bug: str | Path, **given: object) -> None:
        """`bug` is an id from the catalog, or the Path of a report's folder."""
        self.bug = catalog.load(bug) if isinstance(bug, Path) else catalog.find(bug)
        self.parameters, self.machine = choose_machine(**given)
        self.dry_outcome = cache(self._run_dry)
        self._history = history.load(self.bug.folder)

    @cached_property
    def device(self) -> torch.device:
        if self.machine.real.gpus:
            _ = self.outcome  # first, since in exclusive mode one process at a time has the GPU
        self.machine.prepare()
        return self.machine.device

    # The repro

    @cached_property
    def outcome(self) -> Outcome:
        """What the repro does on the installed torch, in a child process."""
        env = self.machine.child_environment()
        return run_script(read_script(self.bug.repro), self.bug.signature, Evidence.REAL, env=env)

    def _run_dry(self, gpus: int) -> Outcome:
        return run_script_dry(read_script(self.bug.repro), self.bug.signature, gpus)

    def card(self) -> None:
        bug, machine, records = self.bug, self.machine, {"repro": _record(self.outcome)}
        trouble = machine.trouble and f" ({machine.trouble})"
        rows = {
            "Fault": markup.escape(bug.fault),
            "Upstream": ", ".join(markup.link(*link) for link in bug.links.items()),
            "Affected": markup.escape(bug.affected),
            "This machine": markup.escape(f"{machine.name}{trouble}, torch {torch.__version__}"),
            "The repro here": display.brief(self.outcome),
        }
        if bug.gpus and self.outcome.verdict is Verdict.CANNOT_RUN:
            dry = self.dry_outcome(bug.gpus)
            rows[f"The repro on {display.dry_gpus(bug.gpus)}"] = display.brief(dry)
            records["dry_repro"] = _record(dry)
        display.note(
            markup.table(["Bug", f"`{bug.id}`"], [row for row in rows.items() if row[1]]),
            bug={"title": bug.title, "fault": bug.fault, "affected": bug.affected},
            hardware=machine.name,
            device=str(machine.device),
            **records,
        )

    def show_repro(self, script: str = "repro.py") -> None:
        source = read_script(self.bug.folder / script)
        display.fixed(markup.fence(source, "python"), source)

    def run_repro(self, *, dry_gpus: int = 0) -> None:
        """Show the verdict. Where history.json knows this release, the two must agree."""
        if dry_gpus:
            outcome, where = self.dry_outcome(dry_gpus), display.dry_gpus(dry_gpus)
        else:
            outcome, where = self.outcome, self.machine.real.name
            could_run = len(self.machine.real.gpus) >= self.bug.gpus
            assert could_run or outcome.verdict is Verdict.CANNOT_RUN, outcome
        display.note(
            display.describe(outcome, markup.escape(f"torch {torch.__version__}, {where}")),
            **({"dry_repro": _record(outcome)} if dry_gpus else {}),
        )
        fresh = self._history and "repro.py" not in history.stale(self.bug.folder)
        known = self._history.on(torch.__version__) if self._history and fresh else None
        if known and known.verdict in _DECIDED and outcome.verdict is not Verdict.CANNOT_RUN:
            assert outcome.verdict is known.verdict or known.flaky, (
                f"history.json has {known.verdict} for {known.release}, "
                f"but here the repro is {outcome.verdict}: {outcome.detail}"
            )

    def run_script(self, script: str) -> Outcome:
        """Run another script from the bug's folder, and show what it printed."""
        source, env = read_script(self.bug.folder / script), self.machine.child_environment()
        outcome = run_script(source, Signature(), Evidence.REAL, env=env)
        display.note(self._describe(script, outcome, markup.escape(f"torch {torch.__version__}")))
        return outcome

    def _describe(self, script: str, outcome: Outcome, where: str) -> str:
        only_prints = resolve(str(self.bug.folder / script)).checks_nothing
        return display.describe(outcome, where, only_prints=only_prints)

    # The reenactment

    @contextmanager
    def reenactment(self) -> Iterator[None]:
        """The block must fail as bug.toml says that the reenactment does."""
        try:
            yield
        except Exception as error:
            verdict, symptom, detail = judge_error(
                type(error).__name__, str(error), self.bug.reenactment
            )
            if verdict is not Verdict.REPRODUCED:
                raise
            self._show_reenacted(Outcome(verdict, Evidence.REENACTED, symptom, detail))
        else:
            raise AssertionError("the reenactment did not fail")

    def reenact_in_child(self, source: str) -> None:
        """For a reenactment that takes its process down."""
        env = self.machine.child_environment()
        outcome = run_script(source, self.bug.reenactment, Evidence.REENACTED, env=env)
        assert outcome.verdict is Verdict.REPRODUCED, f"{outcome.verdict}: {outcome.detail}"
        self._show_reenacted(outcome)

    def _show_reenacted(self, outcome: Outcome) -> None:
        where = "our faulty version, not PyTorch"
        display.note(display.describe(outcome, where), reenactment=_record(outcome))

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
        return f"src/bugbook/bugs/{self.bug.id}/{file}"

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
        record = self._record_of(script)
        display_object(strip.draw(record))
        display.fixed(strip.describe(record))

    def recorded(self, version: str, script: str = "repro.py") -> Result:
        result = self._record_of(script).on(version)
        if result is None:
            raise UsageError(f"history.json has nothing for {script} on {version}.")
        return result

    def show_recorded(self, version: str, script: str = "repro.py") -> None:
        result = self.recorded(version, script)
        where = markup.escape(f"torch {result.torch}, recorded on {self._record_of(script).date}")
        display.fixed(self._describe(script, result.outcome, where))

    def _record_of(self, script: str) -> history.Record:
        reason = history.stale(self.bug.folder).get(script)
        if reason or not self._history:
            raise UsageError(f"{script}: {reason}. Run `bugbook matrix --record` on it.")
        return self._history.records[script]

    # Today

    @staticmethod
    def hunt(detector: str, ops: Sequence[str]) -> set[str]:
        """Run a detector live, never on a real GPU. Returns the operators with findings."""
        report = hunt.sweep(detector, ops)
        display.note(report._repr_markdown_())
        return {finding.op for finding in report}

    @staticmethod
    def note(markdown: str) -> None:
        """Say something that depends on this machine."""
        display.note(markdown)

    @staticmethod
    def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Tabulate something that depends on this machine."""
        display.note(markup.table(header, rows))


def _record(outcome: Outcome) -> dict[str, object]:
    return {
        name: getattr(outcome, name)
        for name in ("verdict", "evidence", "symptom", "detail", "torch")
    }
