"""The steps, each a command that runs in the root of the checkout."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.catalog.records import Chapter
from bugbook.core.errors import unknown
from bugbook.notebook import notebooks

ROOT = discovery.PACKAGE.parents[1]


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple[str, ...]  # Python's
    reports: bool = False  # what it prints belongs in the summary
    product: Path | None = None  # a file for the archive
    by_default: bool = True


def every_step() -> list[Step]:
    """The most valuable first."""
    chapters = discovery.built_in().chapters()
    founding = [c for c in chapters if c.bug and (c.bug.folder / "benchmark.py").exists()]
    kernel_tests = _tests_using("either_path")
    other_tests = [p for p in _tests_using("DEVICE|needs_gpus|Machine") if p not in kernel_tests]
    return [
        *(Step(f"bench-{c.id}", ("-m", "bugbook.bench", c.id), reports=True) for c in founding),
        *(_pytest(path.stem.replace("_", "-", 1), path) for path in kernel_tests),
        *map(_refresh, sorted(chapters, key=lambda chapter: chapter not in founding)),
        Step("overhead", ("-m", "bugbook.bench", "--overhead"), reports=True),
        Step("memory", ("-m", "bugbook.gpu.peaks"), reports=True),
        *(_pytest(path.stem.replace("_", "-", 1), path) for path in other_tests),
        *(_pytest(f"nbval-{c.id}", c.notebook, by_default=False) for c in chapters),
    ]


def _tests_using(names: str) -> list[Path]:
    paths = sorted(ROOT.glob("tests/**/test_*.py"))
    return [path for path in paths if re.search(rf"\b({names})\b", path.read_text())]


def _pytest(name: str, path: Path, by_default: bool = True) -> Step:
    return Step(name, ("-m", "pytest", "-q", str(path)), by_default=by_default)


def _refresh(chapter: Chapter) -> Step:
    cells = notebooks.code_cells(notebooks.read(chapter.notebook))
    on_gpu = (chapter.bug and chapter.bug.gpus) or any("book.device" in c.source for c in cells)
    arguments = ("-m", "bugbook", "run", "--update", "--check", "--out=build/refresh", chapter.id)
    product = ROOT / "build/refresh" / chapter.notebook.name
    return Step(f"refresh-{chapter.id}", arguments, product=product, by_default=bool(on_gpu))


def named(name: str, steps: Sequence[Step]) -> list[Step]:
    """A name is a step's, or the first word of several."""
    if found := [step for step in steps if name in (step.name, step.name.partition("-")[0])]:
        return found
    raise unknown("step", name, dict.fromkeys(step.name.partition("-")[0] for step in steps))


def code_digest() -> str:
    """Of all that a step's result rests on. Refreshed outputs do not change it."""
    paths = sorted(path for folder in ("src", "tests") for path in (ROOT / folder).rglob("*"))
    parts = [p.read_bytes() for p in paths if p.suffix in (".py", ".c", ".h", ".toml", ".json")]
    for chapter in discovery.built_in().chapters():
        parts.append(notebooks.code_digest(notebooks.read(chapter.notebook)).encode())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
