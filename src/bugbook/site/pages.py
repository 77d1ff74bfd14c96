"""Read a folder of executed notebooks: what the site knows about each."""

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
from bugbook.catalog.records import Bug, Chapter
from bugbook.core.errors import UsageError
from bugbook.core.privacy import mask_secrets
from bugbook.notebook import notebooks, results
from bugbook.notebook.results import RunResult
from bugbook.report import card
from bugbook.verdict.outcome import Evidence, Verdict

_KEYS = {"nbformat", "nbformat_minor", "cells", "metadata", "cell_type", "id", "source"}
_KEYS |= {"attachments", "outputs", "execution_count"}
_OWN_PAGES = ("index", "findings")
_PICTURES = ("image/png", "image/jpeg", "image/gif")
_PICTURE_PIXELS = (440, 280)  # twice the size at which the index shows it


@dataclass(frozen=True)
class Facts:
    """What `card.facts` gives."""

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
    home: Path  # the folder that its links start from
    notebook: NotebookNode
    facts: Facts
    is_bug: bool
    warning: str
    result: RunResult

    @property
    def file(self) -> str:
        return f"{self.path.stem}{'-notebook' * (self.path.stem in _OWN_PAGES)}.html"

    @property
    def download(self) -> str:
        """In base64, since a browser only displays a file that a page on disk links to."""
        whole = nbformat.reads(self.path.read_text(encoding="utf-8-sig"), as_version=4)
        if (masked := _masked(whole)) == whole:
            return base64.b64encode(self.path.read_bytes()).decode()
        return base64.b64encode(notebooks.to_text(nbformat.from_dict(masked)).encode()).decode()

    @property
    def torch_releases(self) -> dict[str, str]:
        known = self.facts.releases.items() if self.facts.package == "torch" else ()
        return {release: standing for release, standing in known if standing != "unknown"}

    @property
    def verdicts(self) -> list[tuple[str, str]]:
        """This run's, each with its evidence, or with its reason if it could not run."""
        result, shown = self.result, []
        if result.dry_verdict and result.dry_verdict != Verdict.CANNOT_RUN:
            shown.append((result.dry_verdict, f"evidence: {Evidence.DRY_GPU}"))
        if result.verdict:
            evidence = f"evidence: {result.evidence}" * (result.verdict != Verdict.CANNOT_RUN)
            words = "; ".join(filter(None, (evidence, results.caveat(self.notebook))))
            shown.append((result.verdict, words))
        return shown

    def picture(self) -> str:
        """A small copy of the figure of the mechanism, or else of the first figure, in base64."""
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
    """In reading order, with the notebooks that have no bug last."""
    if (source / "bug.toml").is_file():  # a report may keep the notebook it was made from
        found = [(its.notebook, its) for its in workbook.chapters([str(source.absolute())])]
    elif source.resolve() == workbook.folder:
        found = [(its.notebook, its) for its in workbook.chapters()]
    else:
        paths = {path.stem: path for path in sorted(source.glob("*.ipynb"))}
        found = [(paths.pop(its.id), its) for its in _chapters(workbook) if its.id in paths]
        found += [(path, Chapter(path)) for path in paths.values()]
    if not found:
        raise UsageError(f"there are no notebooks in {source}. `bugbook run` makes them.")
    errors = {name: result.error for name, result in results.load(source).items()}
    pages = [_page(path, chapter, errors.get(path.stem)) for path, chapter in found]
    return sorted(pages, key=lambda page: not page.is_bug)


def _chapters(workbook: Catalog) -> list[Chapter]:
    try:
        return workbook.chapters()
    except UsageError:  # a bug that has no notebook yet must not stop the site of the others
        return [Chapter(bug.folder / f"{bug.id}.ipynb", bug) for bug in workbook.all_bugs()]


def _page(path: Path, chapter: Chapter, error: str | None) -> Page:
    notebook, bug = _read_valid(path), chapter.bug
    record = notebooks.records(notebook).get("bug", {})
    try:
        facts = _facts(msgspec.convert(record, Facts), bug)
    except msgspec.ValidationError as fault:
        raise UsageError(f"{path} has a damaged card: {fault}. Run it again.") from fault
    if not facts.title:
        prose = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        found = re.search(r"^# (.+)", prose, re.MULTILINE)
        facts = replace(
            facts, title=html.unescape(found[1].replace("`", "")) if found else path.stem
        )
    # A card that warns about its verdict stores the warning in place of the fault.
    warns = bug and "releases" in record and facts.fault != _masked(bug.fault)
    warning = facts.fault if warns else ""
    result = results.of_notebook(path.stem, notebook, _masked(error))
    return Page(
        path, chapter.notebook.parent, notebook, facts, bool(record or bug), warning, result
    )


def _facts(stored: Facts, bug: Bug | None) -> Facts:
    """Earlier releases stored no history with the card, and a failed run may have no card."""
    if stored.releases or not bug:
        return stored
    today = msgspec.convert(_masked(card.facts(bug)), Facts)
    return replace(today, fault=stored.fault or today.fault)


def _read_valid(path: Path) -> NotebookNode:
    """nbconvert takes nothing but the schema's own keys, and the others would not show anyway."""
    notebook: NotebookNode = nbformat.from_dict(_masked(notebooks.read(path)))
    for node in (notebook, *notebook.cells):
        for key in node.keys() - _KEYS:
            del node[key]
    try:
        nbformat.validate(notebook)
    except nbformat.ValidationError as error:
        raise UsageError(f"{path} is not a valid notebook: {error.message[:200]}") from error
    return notebook


def _masked(value: Any) -> Any:
    """With no secret in any of its strings. A picture's base64 could look like one by chance."""
    if isinstance(value, dict):
        return {key: its if key in _PICTURES else _masked(its) for key, its in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return mask_secrets(value) if isinstance(value, str) else value
