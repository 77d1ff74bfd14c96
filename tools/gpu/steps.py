"""List the steps of `make gpu`. Each is a command that runs in the root of the checkout."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.catalog.records import Chapter
from bugbook.core.errors import unknown
from bugbook.notebook import notebooks
from tools.common import ROOT, kernel_bugs

_RUN_FOLDER = "build/refresh"


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple[str, ...]  # Python's
    prints_table: bool = False  # the summary then has all that it prints
    notebook: Path | None = None  # the executed notebook that it leaves, for the archive
    by_default: bool = True


def every_step() -> list[Step]:
    """Every step, the most valuable first."""
    chapters, with_kernels = discovery.built_in().chapters(), kernel_bugs()
    kernel_tests = _tests_using("either_path")
    other_tests = [p for p in _tests_using("DEVICE|needs_gpus|Machine") if p not in kernel_tests]
    return [
        *map(_bench, with_kernels),
        *map(_test, kernel_tests),
        *map(_refresh, sorted(chapters, key=lambda chapter: chapter.id not in with_kernels)),
        Step("overhead", ("-m", "tools.bench", "--overhead"), prints_table=True),
        Step("memory", ("-m", "tools.gpu.peaks"), prints_table=True),
        *map(_test, other_tests),
        *map(_nbval, chapters),
    ]


def _tests_using(names: str) -> list[Path]:
    paths = sorted(ROOT.glob("tests/**/test_*.py"))
    return [path for path in paths if re.search(rf"\b({names})\b", path.read_text())]


def _bench(bug: str) -> Step:
    return Step(f"bench-{bug}", ("-m", "tools.bench", bug), prints_table=True)


def _test(path: Path) -> Step:
    return Step(path.stem.replace("_", "-", 1), ("-m", "pytest", "-q", str(path)))


def _nbval(chapter: Chapter) -> Step:
    arguments = ("-m", "pytest", "-q", str(chapter.notebook))
    return Step(f"nbval-{chapter.id}", arguments, by_default=False)


def _refresh(chapter: Chapter) -> Step:
    cells = notebooks.code_cells(notebooks.read(chapter.notebook))
    on_gpu = (chapter.bug and chapter.bug.gpus) or any("book.device" in c.source for c in cells)
    return Step(
        f"refresh-{chapter.id}",
        ("-m", "bugbook", "run", "--update", "--check", f"--out={_RUN_FOLDER}", chapter.id),
        notebook=ROOT / _RUN_FOLDER / chapter.notebook.name,
        by_default=bool(on_gpu),
    )


def named(name: str, steps: Sequence[Step]) -> list[Step]:
    """The step of this name, or the group of steps whose names start with this word."""
    if found := [step for step in steps if name in (step.name, step.name.partition("-")[0])]:
        return found
    raise unknown("step", name, dict.fromkeys(step.name.partition("-")[0] for step in steps))


def code_digest() -> str:
    """A hash of the code and data that the steps run, without the notebooks' outputs."""
    folders = ("src", "tests", "tools", "findings")
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("*"))
    parts = [p.read_bytes() for p in paths if p.suffix in (".py", ".c", ".h", ".toml", ".json")]
    for chapter in discovery.built_in().chapters():
        parts.append(notebooks.code_digest(notebooks.read(chapter.notebook)).encode())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
