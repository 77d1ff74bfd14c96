"""Read a folder of executed notebooks into the pages that the templates show."""

import base64
import html
import io
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import nbformat
from nbformat import NotebookNode
from PIL import Image

from bugbook.catalog.discovery import Catalog
from bugbook.catalog.records import Chapter
from bugbook.core.errors import UsageError
from bugbook.core.privacy import mask_secrets
from bugbook.notebook import notebooks, results
from bugbook.notebook.results import RunResult
from bugbook.releases.versions import order
from bugbook.report import card
from bugbook.verdict.outcome import Evidence, Verdict

_SCHEMA_KEYS = {"nbformat", "nbformat_minor", "cells", "metadata", "cell_type", "id", "source"}
_SCHEMA_KEYS |= {"attachments", "outputs", "execution_count"}
_RESERVED_NAMES = ("index", "findings", "docs")
_PICTURES = ("image/png", "image/jpeg", "image/gif")
_PICTURE_PIXELS = (1000, 800)  # enough to read it when it is enlarged


@dataclass(frozen=True)
class Facts:
    """The facts that a notebook stores with its card. See `card.facts`."""

    title: str = ""
    fault: str = ""
    kind: str = ""
    status: str = ""
    trigger: str = ""
    affected: str = ""
    package: str = "torch"
    releases: dict[str, str] = field(default_factory=dict)
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Page:
    path: Path  # of the executed notebook
    link_base: Path  # the folder that its relative links start from
    notebook: NotebookNode
    facts: Facts
    is_bug: bool
    result: RunResult
    bug_folder: Path | None

    @property
    def file(self) -> str:
        name = self.path.stem
        return f"{name}-notebook.html" if name in _RESERVED_NAMES else f"{name}.html"

    @property
    def download(self) -> str:
        """The notebook in base64. From a page on disk, a plain link would only display it."""
        whole = nbformat.reads(self.path.read_text(encoding="utf-8-sig"), as_version=4)
        if (masked := _masked(whole)) == whole:
            return base64.b64encode(self.path.read_bytes()).decode()
        return base64.b64encode(notebooks.to_text(nbformat.from_dict(masked)).encode()).decode()

    @property
    def torch_releases(self) -> dict[str, str]:
        known = self.facts.releases.items() if self.facts.package == "torch" else ()
        return {release: standing for release, standing in known if standing != "unknown"}

    @property
    def is_fixed(self) -> bool:
        """By the newest release, or by upstream's word if that release has no verdict."""
        newest = max(self.facts.releases, key=order, default="")
        standing = self.facts.releases.get(newest, "unknown")
        if standing == "unknown":
            return self.facts.status == "fixed"
        return standing in ("absent", "unlikely")

    @property
    def verdicts(self) -> list[tuple[str, str]]:
        """This run's verdicts, each with its evidence or the reason why it could not run."""
        result, shown = self.result, []
        if result.dry_verdict and result.dry_verdict != Verdict.CANNOT_RUN:
            shown.append((result.dry_verdict, f"evidence: {Evidence.DRY_GPU}"))
        if result.verdict:
            ran = result.verdict != Verdict.CANNOT_RUN
            evidence = f"evidence: {result.evidence}" if ran else ""
            note = "; ".join(filter(None, (evidence, results.caveat(self.notebook))))
            shown.append((result.verdict, note))
        return shown

    def picture(self) -> str:
        """A light copy of the figure of the mechanism, or else of the first figure, in base64."""
        cells = notebooks.code_cells(self.notebook)
        cells.sort(key=lambda cell: "mechanism" not in notebooks.tags(cell))
        for output in (output for cell in cells for output in cell.outputs):
            with suppress(KeyError, OSError, ValueError):  # it has no PNG, or a damaged one
                image = Image.open(io.BytesIO(base64.b64decode(output["data"]["image/png"])))
                small = image.convert("RGBA")
                small.thumbnail(_PICTURE_PIXELS)
                on_white = Image.alpha_composite(Image.new("RGBA", small.size, "white"), small)
                on_white.convert("RGB").quantize(64).save(buffer := io.BytesIO(), "PNG")
                return base64.b64encode(buffer.getvalue()).decode()
        return ""


def read_pages(source: Path, workbook: Catalog) -> list[Page]:
    """Read the notebooks of `source` in reading order, with those that have no bug last."""
    found = _notebooks_in(source, workbook)
    if not found:
        raise UsageError(f"there are no notebooks in {source}. `bugbook run` makes them.")
    errors = {name: result.error for name, result in results.load(source).items()}
    pages = [_page(path, chapter, errors.get(path.stem)) for path, chapter in found]
    return sorted(pages, key=lambda page: not page.is_bug)


def _notebooks_in(source: Path, workbook: Catalog) -> list[tuple[Path, Chapter]]:
    if (source / "bug.toml").is_file():  # a report may also keep the notebook it was made from
        (chapter,) = workbook.chapters([str(source.absolute())])
        return [(chapter.notebook, chapter)]
    if source.resolve() == workbook.folder:
        return [(chapter.notebook, chapter) for chapter in workbook.chapters()]
    paths = {path.stem: path for path in sorted(source.glob("*.ipynb"))}
    known = [(paths.pop(c.id), c) for c in _chapters(workbook) if c.id in paths]
    return known + [(path, Chapter(path)) for path in paths.values()]


def _chapters(workbook: Catalog) -> list[Chapter]:
    try:
        return workbook.chapters()
    except UsageError:  # a bug that has no notebook yet must not stop the site of the others
        return [Chapter(bug.folder / f"{bug.id}.ipynb", bug) for bug in workbook.all_bugs()]


def _page(path: Path, chapter: Chapter, error: str | None) -> Page:
    notebook = _read_valid(path)
    record = notebooks.records(notebook).get("bug", {})
    if chapter.bug and not record:  # the run failed before it showed the card
        record = _masked(card.facts(chapter.bug))
    try:
        facts = msgspec.convert(record, Facts)
    except msgspec.ValidationError as fault:
        raise UsageError(f"{path} has a damaged card: {fault}. Run it again.") from fault
    facts = replace(facts, title=facts.title or _first_heading(notebook) or path.stem)
    result = results.of_notebook(path.stem, notebook, _masked(error))
    folder = chapter.bug.folder if chapter.bug else None
    return Page(path, chapter.notebook.parent, notebook, facts, bool(record), result, folder)


def _first_heading(notebook: NotebookNode) -> str:
    prose = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    found = re.search(r"^# (.+)", prose, re.MULTILINE)
    return html.unescape(found[1].replace("`", "")) if found else ""


def _read_valid(path: Path) -> NotebookNode:
    """Read a notebook, mask its secrets, and drop the unknown keys that nbconvert would refuse."""
    notebook: NotebookNode = nbformat.from_dict(_masked(notebooks.read(path)))
    for node in (notebook, *notebook.cells):
        for key in node.keys() - _SCHEMA_KEYS:
            del node[key]
    try:
        nbformat.validate(notebook)
    except nbformat.ValidationError as error:
        raise UsageError(f"{path} is not a valid notebook: {error.message[:200]}") from error
    return notebook


def _masked(value: Any) -> Any:
    """Mask the secrets in every string but a picture's base64, which could match by chance."""
    if isinstance(value, dict):
        return {key: item if key in _PICTURES else _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return mask_secrets(value) if isinstance(value, str) else value
