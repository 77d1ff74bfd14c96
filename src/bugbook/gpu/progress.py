"""What the steps have come to so far, kept in a folder, and the archive that is made of it."""

import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.core import markup, stored
from bugbook.core.files import prepare_folder, write_whole
from bugbook.gpu.steps import Step

ARCHIVE = "bugbook-gpu.tar.gz"
_STATE = "steps.json"
_SUMMARY = "summary.md"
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
    def __init__(self, folder: Path, setting: str) -> None:
        self.folder, self.setting = folder, setting
        self._endings = _load(folder / _STATE)
        for name in ("logs", "notebooks"):
            prepare_folder(folder / name)

    def status(self, step: Step) -> str:
        ending = self._endings.get(step.name)
        if ending is None:
            return "not run"
        if not ending.passed:
            return "failed"
        return "passed" if ending.setting == self.setting else "outdated"

    def remaining(self, steps: Sequence[Step]) -> list[Step]:
        return [step for status in _URGENCY for step in steps if self.status(step) == status]

    def tally(self, steps: Sequence[Step]) -> str:
        return ", ".join(f"{n} {status}" for status, n in Counter(map(self.status, steps)).items())

    def record(self, step: Step, ending: Ending, log: str) -> None:
        write_whole(self.folder / "logs" / f"{step.name}.txt", log)
        if step.product and step.product.exists():
            text = step.product.read_text(encoding="utf-8")
            write_whole(self.folder / "notebooks" / step.product.name, text)
        self._endings[step.name] = ending
        stored.write(self.folder / _STATE, _File(self._endings))

    def pack(self, steps: Sequence[Step]) -> None:
        write_whole(self.folder / _SUMMARY, self._summary(steps))
        draft = self.folder / f".{ARCHIVE}"
        with tarfile.open(draft, "w:gz") as archive:
            for name in (_SUMMARY, _STATE, "logs", "notebooks"):
                if (self.folder / name).exists():
                    archive.add(self.folder / name, f"bugbook-gpu/{name}")
        draft.replace(self.folder / ARCHIVE)

    def _summary(self, steps: Sequence[Step]) -> str:
        rows, reports = [], []
        for step in steps:
            seconds = words = ""
            if ending := self._endings.get(step.name):
                seconds, words = f"{ending.seconds:.0f} s", ending.words
                if step.reports and ending.passed:
                    reports.append(f"## {step.name}\n\n{words}")
                    words = "See below."
                if ending.setting != self.setting:
                    words += f" (On {ending.setting}.)"
            rows.append((step.name, self.status(step), seconds, markup.escape(words)))
        parts = [
            "# bugbook on a GPU",
            f"On {markup.escape(self.setting)}.",
            f"Steps: {self.tally(steps)}. Each one's output is in `logs/`.",
            markup.table(["Step", "Result", "Took", "Last words"], rows),
        ]
        return "\n\n".join([*parts, *reports]) + "\n"


def _load(path: Path) -> dict[str, Ending]:
    return (
        stored.read(path, _File, advice="Delete it to start anew.").steps if path.exists() else {}
    )
