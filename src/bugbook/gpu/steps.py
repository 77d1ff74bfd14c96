"""The steps, each a command that runs in the root of the checkout."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bugbook.batch import notebooks, refresh
from bugbook.core import catalog
from bugbook.core.errors import unknown

ROOT = catalog.PACKAGE.parents[1]
_USES_THE_GPU = re.compile(r"\b(DEVICE|needs_gpus|Machine)\b")


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple[str, ...]  # Python's
    reports: bool = False  # what it prints belongs in the summary
    product: Path | None = None  # a file for the archive


def every_step() -> list[Step]:
    """nbval comes before refresh, so that it holds the GPU to outputs from another machine."""
    chapters = catalog.built_in().chapters()
    tests = sorted(
        p for p in ROOT.glob("tests/**/test_*.py") if _USES_THE_GPU.search(p.read_text())
    )
    return [
        *(_pytest(f"test-{path.stem.removeprefix('test_')}", path) for path in tests),
        Step("bench", ("-m", "bugbook.bench"), reports=True),
        Step("overhead", ("-m", "bugbook.bench", "--overhead"), reports=True),
        Step("memory", ("-m", "bugbook.gpu.peaks"), reports=True),
        *(_pytest(f"nbval-{chapter.id}", chapter.notebook) for chapter in chapters),
        *(
            Step(
                f"refresh-{chapter.id}",
                ("-m", "bugbook.batch.refresh", chapter.id),
                product=ROOT / refresh.RUN_FOLDER / chapter.notebook.name,
            )
            for chapter in chapters
        ),
    ]


def _pytest(name: str, path: Path) -> Step:
    return Step(name, ("-m", "pytest", "-q", str(path.relative_to(ROOT))))


def named(names: Sequence[str], steps: Sequence[Step]) -> list[Step]:
    """A name is a step's, or the first word of several."""
    words = {step: (step.name.partition("-")[0], step.name) for step in steps}
    known = dict.fromkeys(word for pair in words.values() for word in pair)
    for name in names:
        if name not in known:
            raise unknown("step", name, known)
    return [step for step in steps if set(words[step]) & set(names)]


def code_digest() -> str:
    """Of all that a step's result rests on. Refreshed outputs do not change it."""
    digest = hashlib.sha256()
    for path in sorted(p for folder in ("src", "tests") for p in (ROOT / folder).rglob("*")):
        if path.suffix in (".py", ".c", ".h", ".toml", ".json"):
            digest.update(path.read_bytes())
    for chapter in catalog.built_in().chapters():
        digest.update(refresh.code_digest(notebooks.read(chapter.notebook)).encode())
    return digest.hexdigest()[:12]
