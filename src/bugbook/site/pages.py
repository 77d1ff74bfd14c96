"""A static site that works offline: an index, and a page for each executed notebook."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2
import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter

from bugbook.batch import notebooks, results
from bugbook.batch.results import RunResult
from bugbook.core import catalog
from bugbook.core.errors import UsageError
from bugbook.core.files import prepare_folder, write_whole
from bugbook.hunt.findings.report import KINDS, load_findings

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bugbook.site"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_KEYS = {"nbformat", "nbformat_minor", "cells", "metadata", "cell_type", "id", "source"}
_KEYS |= {"attachments", "outputs", "execution_count"}
_OWN_PAGES = ("index", "findings")


@dataclass(frozen=True)
class Page:
    file: str
    title: str
    fault: str
    affected: str
    result: RunResult
    caveat: str
    notebook: NotebookNode


def build_site(source: Path, out: Path) -> Path:
    workbook = catalog.around(source) or catalog.current()
    pages = _pages(source, workbook)
    render = partial(_render, workbook=workbook)
    prepare_folder(out)
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        exclude_raw=True,
    )
    ids = {page.result.id for page in pages}
    for index, page in enumerate(pages):
        render(
            out / page.file,
            "notebook.html",
            page=page,
            body=_relinked(exporter.from_notebook_node(page.notebook)[0], ids),
            previous=pages[index - 1] if index else None,
            next=pages[index + 1] if index + 1 < len(pages) else None,
        )
    # A site of the user's own reports has no use for the workbook's findings.
    is_ours = workbook.built_in and ids & {chapter.id for chapter in workbook.chapters()}
    findings = load_findings() if is_ours else None
    if findings is not None:
        render(out / "findings.html", "findings.html", findings=findings, kinds=KINDS)
    render(out / "index.html", "index.html", pages=pages, findings=findings)
    return out / "index.html"


def _pages(source: Path, workbook: catalog.Catalog) -> list[Page]:
    order = {bug.id: place for place, bug in enumerate(workbook.all_bugs())}
    paths = sorted(source.glob("*.ipynb"), key=lambda p: (order.get(p.stem, len(order)), p.stem))
    if (source / "bug.toml").is_file():  # a report may keep the notebook it was made from
        paths = [chapter.notebook for chapter in workbook.chapters([str(source.absolute())])]
    elif source.resolve() == workbook.folder:
        paths = [chapter.notebook for chapter in workbook.chapters()]
    if not paths:
        raise UsageError(f"there are no notebooks in {source}. `bugbook run` makes them.")
    stored = results.load(source)
    pages = []
    for path in paths:
        notebook = _read_valid(path)
        bug = notebooks.records(notebook).get("bug", {})
        earlier = stored.get(path.stem)
        pages.append(
            Page(
                file=f"{path.stem}{'-notebook' * (path.stem in _OWN_PAGES)}.html",
                title=bug.get("title") or _heading(notebook) or path.stem,
                fault=bug.get("fault", ""),
                affected=bug.get("affected", ""),
                result=results.of_notebook(path.stem, notebook, earlier.error if earlier else None),
                caveat=results.caveat(notebook),
                notebook=notebook,
            )
        )
    return pages


def _read_valid(path: Path) -> NotebookNode:
    """nbconvert takes nothing but the schema's own keys, and the others would not show anyway."""
    notebook = notebooks.read(path)
    for node in (notebook, *notebook.cells):
        for key in node.keys() - _KEYS:
            del node[key]
    try:
        nbformat.validate(notebook)
    except nbformat.ValidationError as error:
        raise UsageError(f"{path} is not a valid notebook: {error.message[:200]}") from error
    return notebook


def _heading(notebook: NotebookNode) -> str | None:
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    found = re.search(r"^# (.+)", prose, re.MULTILINE)
    return found[1].replace("`", "") if found else None


def _relinked(html: str, ids: Container[str]) -> str:
    """Point links between notebooks at their pages, and unlink those that have none."""

    def relink(found: re.Match[str]) -> str:
        return f'<a href="{found[1]}.html">{found[2]}</a>' if found[1] in ids else found[2]

    return re.sub(r'<a href="(\w+)\.ipynb">(.*?)</a>', relink, html, flags=re.DOTALL)


def _render(path: Path, template: str, **values: object) -> None:
    highlighting = HtmlFormatter().get_style_defs(".highlight")
    write_whole(path, _TEMPLATES.get_template(template).render(highlighting=highlighting, **values))
