"""What any notebook calls, with or without a bug: its device, its measurements and its notes."""

import dataclasses
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from bugbook.catalog import parameters
from bugbook.core import markup
from bugbook.core.requirements import require_recent_torch
from bugbook.hunt.sweep.sweeping import sweep as sweep_operators
from bugbook.kernels import route
from bugbook.measure.machine import Machine
from bugbook.measure.sweep import Candidates, sizes_up_to, sweep
from bugbook.releases.result import Result
from bugbook.report import display, hunted, injected, plots
from bugbook.report.cost import Cost
from bugbook.report.drawing import Picture
from bugbook.verdict.outcome import Evidence, Outcome


def choose_machine(**given: object) -> tuple[parameters.Parameters, Machine]:
    """Check a notebook's parameters, those that papermill injected under a wrong name included."""
    require_recent_torch("the notebooks")
    injected.check_names()
    checked = parameters.parse(given)
    machine = Machine.choose(checked.device)
    machine.largest_input(checked.max_mib)  # refuse now, not after the slow cells
    return checked, machine


class Notebook:
    """docs/workbooks.md describes each method."""

    def __init__(self, **given: object) -> None:
        self.parameters, self.machine = choose_machine(**given)

    @cached_property
    def device(self) -> torch.device:
        self.machine.prepare()
        return self.machine.device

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
        make_input: Callable[[int], Any],
        *,
        shrink: int = 1,
        counts: Sequence[int] = (),
        of: str = "items",
        python_memory: bool = False,
        device: torch.device | str | None = None,
    ) -> Cost:
        """Check that the candidates agree, then measure them. `make_input` takes a byte count.

        `shrink` divides the largest size, for work that is slow or takes much memory. With
        `counts`, `make_input` takes each of those instead, and `of` says what they count.
        The work must run on `device`, which is the notebook's by default.
        """
        machine = Machine.of(self.device if device is None else device)
        sizes = counts or sizes_up_to(machine.largest_input(self.parameters.max_mib) // shrink)
        sample = make_input(sizes[:2][-1])
        first, *others = (function(sample) for function in candidates.values())
        for other in others:
            torch.testing.assert_close(other, first, rtol=1e-3, atol=1e-3)
        options = {"counted": bool(counts), "python_memory": python_memory}
        repeats, counting = self.parameters.repeats, of if counts else ""
        curves = sweep(candidates, make_input, sizes, repeats, machine.device, **options)
        hardware, on_gpu = machine.description, bool(machine.gpus)
        return Cost(curves, hardware, machine.evidence, counting, python_memory, on_gpu)

    def plot(
        self,
        curves: Mapping[str, plots.Curve],
        *,
        x: str,
        y: str,
        unit: str = "",
        log: str = "",
        source: Sequence[Outcome] | torch.device | str = "cpu",
        answer: str = "",
    ) -> Picture:
        """Draw lines. The numbers' `source` is a device, the scripts' runs, or "reenacted"."""
        on_gpu = False
        if source == Evidence.REENACTED:
            evidence = "reenacted, with our faulty version"
        elif isinstance(source, torch.device | str):
            machine = Machine.of(source)
            evidence, on_gpu = _evidence_of(machine), bool(machine.gpus)
        else:
            kinds = " and ".join(dict.fromkeys(run.evidence for run in source))
            evidence = f"{kinds}. {self._origin(source)}"
            on_gpu = any(run.used_a_real_gpu for run in source)
        picture = plots.lines(curves, x, y, unit, log, f"Evidence: {evidence}.")
        data = {**picture.data, "evidence": evidence, "on_gpu": on_gpu}
        return dataclasses.replace(picture, data=data, caption=answer)

    def _origin(self, runs: Sequence[Outcome]) -> str:
        recorded = [run for run in runs if isinstance(run, Result)]
        live = {
            f"Run here on torch {run.torch} ({display.hardware(run, self.machine.real_gpu)})"
            for run in runs
            if not isinstance(run, Result)
        }
        parts = sorted(live)
        if recorded:
            releases = ", ".join(dict.fromkeys(run.release for run in recorded))
            processors = ", ".join(sorted({run.processor for run in recorded} - {""}))
            where = processors and f" ({processors})"
            parts.append(f"Recorded on {recorded[0].package} {releases}{where}")
        return ". ".join(parts)

    @staticmethod
    def hunt(detector: str, ops: Sequence[str]) -> set[str]:
        """Run a detector live, never on a real GPU. Returns the operators with findings."""
        findings = sweep_operators(detector, ops)
        display.note(hunted.describe(findings, [ops] if isinstance(ops, str) else ops))
        return {finding.op for finding in findings}

    @staticmethod
    def note(markdown: str) -> None:
        """Say something that depends on this machine."""
        display.note(markdown)

    @staticmethod
    def table(
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        *,
        source: torch.device | str | None = None,
    ) -> None:
        """Tabulate something that depends on this machine. `source` is the device that it is of."""
        parts = [markup.table(header, rows)]
        if source is not None:
            parts.append(f"*Evidence: {markup.escape(_evidence_of(Machine.of(source)))}.*")
        display.note("\n\n".join(parts))


def _evidence_of(machine: Machine) -> str:
    return f"{machine.evidence}. On {machine.name}, torch {torch.__version__}"
