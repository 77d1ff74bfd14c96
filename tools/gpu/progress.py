"""Keep the steps' results in a folder, with a summary and an archive of it all."""

import io
import tarfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from bugbook.core import markup, stored
from bugbook.core.files import prepare_folder
from bugbook.core.outputs import OutputFolder
from tools.gpu.steps import Step

ARCHIVE = "bugbook-gpu.tar.gz"
_SUMMARIES = ("steps.json", "summary.md", ARCHIVE)
# Steps that never ran go first, so that runs which are cut short still reach every step.
_ORDER = ("not run", "failed", "outdated")


class StepResult(msgspec.Struct, frozen=True):
    passed: bool
    seconds: float
    output: str = msgspec.field(name="words")  # the step's table, or else its last line
    machine_and_code: str = msgspec.field(name="setting")


class _File(msgspec.Struct):
    steps: dict[str, StepResult]


def _unlisted(folder: Path) -> list[str]:
    """The files of a run from before bugbook kept a list of them."""
    paths = [*folder.glob("logs/*.txt"), *folder.glob("notebooks/*.ipynb")]
    names = [*_SUMMARIES, *(str(path.relative_to(folder)) for path in paths)]
    return names if (folder / "steps.json").exists() else []


class Progress:
    def __init__(self, folder: Path, machine_and_code: str, steps: Sequence[Step]) -> None:
        self._folder, self._steps = folder, steps
        self._machine_and_code = machine_and_code
        path, advice = folder / "steps.json", "Delete it to start anew."
        self._results = stored.read(path, _File, advice=advice).steps if path.exists() else {}
        self._output = OutputFolder(folder, "gpu", _unlisted)
        logs = [f"logs/{step.name}.txt" for step in steps]
        executed = [f"notebooks/{step.notebook.name}" for step in steps if step.notebook]
        self._output.check([*_SUMMARIES, *logs, *executed])
        for name in ("logs", "notebooks"):
            prepare_folder(folder / name)
        self._pack()

    def status(self, step: Step) -> str:
        if not (result := self._results.get(step.name)):
            return "not run"
        if not result.passed:
            return "failed"
        if result.machine_and_code != self._machine_and_code:
            return "outdated"
        return "skipped" if result.output.startswith("Skipped") else "passed"

    def describe(self, step: Step) -> str:
        if not (result := self._results.get(step.name)):
            return "not run"
        output = "" if step.prints_table else " ".join(result.output.split())
        return f"{self.status(step)} in {result.seconds:.0f} s. {output}".strip()

    def remaining(self) -> list[Step]:
        return [step for status in _ORDER for step in self._steps if self.status(step) == status]

    def tally(self) -> str:
        return ", ".join(f"{n} {s}" for s, n in Counter(map(self.status, self._steps)).items())

    def record(self, step: Step, result: StepResult | None, log: str) -> None:
        self._output.write({f"logs/{step.name}.txt": log})
        self._results.pop(step.name, None)
        if result:
            self._results[step.name] = result
            if step.notebook and step.notebook.exists():
                self._output.write({f"notebooks/{step.notebook.name}": step.notebook.read_bytes()})
        self._pack()  # now, since the machine may be taken away at any time

    def _pack(self) -> None:
        state = stored.to_json(_File(self._results))
        self._output.write({"steps.json": state, "summary.md": self._summary()})
        with tarfile.open(
            fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1
        ) as archive:
            for name in ("summary.md", "steps.json", "logs", "notebooks"):
                archive.add(self._folder / name, f"bugbook-gpu/{name}")
        self._output.write({ARCHIVE: packed.getvalue()})

    def _summary(self) -> str:
        rows = [(step.name, markup.escape(self.describe(step))) for step in self._steps]
        parts = [
            f"# bugbook on a GPU\n\nOn {markup.escape(self._machine_and_code)}.",
            f"Steps: {self.tally()}. Each one's output is in `logs/`.",
            markup.table(["Step", "Result"], rows),
        ]
        for step in self._steps:
            if step.prints_table and (result := self._results.get(step.name)):
                parts.append(f"## {step.name}\n\n{result.output}")
        return "\n\n".join(parts) + "\n"
