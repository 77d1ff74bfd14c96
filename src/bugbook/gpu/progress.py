"""What the steps have come to so far, kept in a folder, and the archive that is made of it."""

import shutil
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.core import markup, stored
from bugbook.core.files import prepare_folder, write_whole
from bugbook.gpu.steps import Step

ARCHIVE = "bugbook-gpu.tar.gz"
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


class Progress:
    def __init__(self, folder: Path, setting: str, steps: Sequence[Step]) -> None:
        self._folder, self._setting, self._steps = folder, setting, steps
        path, advice = folder / "steps.json", "Delete it to start anew."
        self._endings = stored.read(path, _File, advice=advice).steps if path.exists() else {}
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
        write_whole(self._folder / "logs" / f"{step.name}.txt", log)
        self._endings.pop(step.name, None)
        if ending:
            self._endings[step.name] = ending
            if step.product and step.product.exists():
                shutil.copy(step.product, self._folder / "notebooks")
        self._pack()  # now, since the machine may be taken away at any time

    def _pack(self) -> None:
        stored.write(self._folder / "steps.json", _File(self._endings))
        write_whole(self._folder / "summary.md", self._summary())
        with tarfile.open(
            draft := self._folder / f".{ARCHIVE}", "w:gz", compresslevel=1
        ) as archive:
            for name in ("summary.md", "steps.json", "logs", "notebooks"):
                archive.add(self._folder / name, f"bugbook-gpu/{name}")
        draft.replace(self._folder / ARCHIVE)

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
