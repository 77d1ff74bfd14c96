"""What the steps have come to so far, kept in a folder, and the archive that is made of it."""

import io
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.core import markup, stored
from bugbook.core.files import prepare_folder
from bugbook.core.outputs import OutputFolder
from bugbook.gpu.steps import Step

ARCHIVE = "bugbook-gpu.tar.gz"
_INDEXES = ("steps.json", "summary.md", ARCHIVE)
# A run that is cut short again and again must still reach every step.
_URGENCY = ("not run", "failed", "outdated")


@dataclass(frozen=True)
class Ending:
    passed: bool
    seconds: float
    words: str  # the step's report, or else its last line
    setting: str  # the machine and the code


@dataclass(frozen=True)
class _File:
    steps: dict[str, Ending]


def _unlisted(folder: Path) -> list[str]:
    paths = [*folder.glob("logs/*.txt"), *folder.glob("notebooks/*.ipynb")]
    names = [*_INDEXES, *(str(path.relative_to(folder)) for path in paths)]
    return names if (folder / "steps.json").exists() else []


class Progress:
    def __init__(self, folder: Path, setting: str, steps: Sequence[Step]) -> None:
        self._folder, self._setting, self._steps = folder, setting, steps
        path, advice = folder / "steps.json", "Delete it to start anew."
        self._endings = stored.read(path, _File, advice=advice).steps if path.exists() else {}
        self._output = OutputFolder(folder, "gpu", _unlisted)
        logs = [f"logs/{step.name}.txt" for step in steps]
        products = [f"notebooks/{step.product.name}" for step in steps if step.product]
        self._output.check([*_INDEXES, *logs, *products])
        for name in ("logs", "notebooks"):
            prepare_folder(folder / name)
        self._pack()

    def status(self, step: Step) -> str:
        if not (ending := self._endings.get(step.name)):
            return "not run"
        if not ending.passed:
            return "failed"
        if ending.setting != self._setting:
            return "outdated"
        return "skipped" if ending.words.startswith("Skipped") else "passed"

    def describe(self, step: Step) -> str:
        if not (ending := self._endings.get(step.name)):
            return "not run"
        words = "" if step.reports else " ".join(ending.words.split())
        return f"{self.status(step)} in {ending.seconds:.0f} s. {words}".strip()

    def remaining(self) -> list[Step]:
        return [step for status in _URGENCY for step in self._steps if self.status(step) == status]

    def tally(self) -> str:
        return ", ".join(f"{n} {s}" for s, n in Counter(map(self.status, self._steps)).items())

    def record(self, step: Step, ending: Ending | None, log: str) -> None:
        self._output.write({f"logs/{step.name}.txt": log})
        self._endings.pop(step.name, None)
        if ending:
            self._endings[step.name] = ending
            if step.product and step.product.exists():
                self._output.write({f"notebooks/{step.product.name}": step.product.read_bytes()})
        self._pack()  # now, since the machine may be taken away at any time

    def _pack(self) -> None:
        state = stored.to_json(_File(self._endings))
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
            f"# bugbook on a GPU\n\nOn {markup.escape(self._setting)}.",
            f"Steps: {self.tally()}. Each one's output is in `logs/`.",
            markup.table(["Step", "Result"], rows),
        ]
        for step in self._steps:
            if step.reports and (ending := self._endings.get(step.name)):
                parts.append(f"## {step.name}\n\n{ending.words}")
        return "\n\n".join(parts) + "\n"
