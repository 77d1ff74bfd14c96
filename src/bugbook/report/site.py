"""A static site that works offline: an index, and a page for each executed notebook."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import jinja2
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter

from bugbook import catalog
from bugbook.errors import UsageError
from bugbook.files import prepare_folder, write_whole
from bugbook.hunt import display, load_findings
from bugbook.report import notebooks, results
from bugbook.report.results import RunResult

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bugbook.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_OWN_PAGES = ("index", "findings")


@dataclass(frozen=True)
class Page:
    file: str
    title: str
    fault: str
    affected: str
    result: RunResult
    notebook: NotebookNode


def build_site(source: Path, out: Path) -> Path:
    pages = _pages(source)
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
        _render(
            out / page.file,
            "notebook.html",
            page=page,
            body=_relinked(exporter.from_notebook_node(page.notebook)[0], ids),
            previous=pages[index - 1] if index else None,
            next=pages[index + 1] if index + 1 < len(pages) else None,
        )
    # A site of the user's own reports has no use for the workbook's findings.
    findings = load_findings() if ids & {chapter.id for chapter in catalog.chapters()} else None
    if findings is not None:
        _render(out / "findings.html", "findings.html", findings=findings, kinds=display.KINDS)
    _render(out / "index.html", "index.html", pages=pages, findings=findings)
    return out / "index.html"


def _pages(source: Path) -> list[Page]:
    order = {chapter.id: place for place, chapter in enumerate(catalog.chapters())}
    paths = sorted(source.glob("*.ipynb"), key=lambda p: (order.get(p.stem, len(order)), p.stem))
    if (source / "bug.toml").is_file():  # a report may keep the notebook it was made from
        paths = [chapter.notebook for chapter in catalog.chapters([str(source.absolute())])]
    if not paths:
        raise UsageError(f"there are no notebooks in {source}. `bugbook run` makes them.")
    stored = results.load(source)
    pages = []
    for path in paths:
        notebook = notebooks.read(path)
        bug = notebooks.records(notebook).get("bug", {})
        earlier = stored.get(path.stem)
        pages.append(
            Page(
                file=f"{path.stem}{'-notebook' * (path.stem in _OWN_PAGES)}.html",
                title=bug.get("title") or _heading(notebook) or path.stem,
                fault=bug.get("fault", ""),
                affected=bug.get("affected", ""),
                result=results.of_notebook(path.stem, notebook, earlier.error if earlier else None),
                notebook=notebook,
            )
        )
    return pages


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
