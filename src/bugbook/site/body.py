"""Turn a notebook, or Markdown, into the HTML of a page's body."""

import ast
import re
from contextlib import suppress
from functools import cache
from html import escape
from pathlib import Path

from bs4 import BeautifulSoup, Tag
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from bugbook.core.privacy import mask_secrets
from bugbook.notebook import notebooks

_FOLDED_TAGS = {
    "parameters": "Parameters",
    "injected-parameters": "Parameters of this run",
    "timing": "Code of the measurement",
    "harness": "Code",
}
_HARNESS = re.compile(r"(book|cost|figure)\.\w+\(")
_REPRO = re.compile(r"\A(%%repro\b.*)\n")
# Pandoc's rule, by which "$5 and $6" is no formula.
_FORMULA = re.compile(r"(\$\$[^$]+\$\$|\$(?!\s)[^$\n]+(?<!\s)\$(?!\d))")


def of_markdown(text: str) -> BeautifulSoup:
    body = _export(new_notebook(cells=[new_markdown_cell(text)]))
    _add_copy_buttons(body)
    return body


def of_notebook(notebook: NotebookNode, bug_folder: Path | None) -> BeautifulSoup:
    failure = notebooks.failed_cell(notebook)
    cells: list[NotebookNode] = []
    for cell in notebook.cells:
        cells.extend([cell] if failure and cell is failure[0] else _split(cell))
    # Without its magic, a repro is highlighted as Python.
    plain = [{**cell, "source": _REPRO.sub("", cell.source)} for cell in cells]
    body = _export(from_dict({**notebook, "cells": plain}))
    code = [cell for cell in cells if cell.cell_type == "code"]
    for cell, shown in zip(code, body.find_all(class_="code_cell", recursive=False), strict=False):
        _label_script(body, cell, shown, bug_folder)
        if failure and cell is failure[0]:
            shown["id"] = "stopped-here"
            shown.insert(0, _tag(body, "p", "stop", "The run stopped in this cell."))
        else:
            _fold(body, cell, shown)
    _add_copy_buttons(body)
    return body


def paragraphs(body: Tag) -> list[str]:
    """The prose, for the search."""
    found = body.select(".text_cell :is(h1, h2, h3, p, li, tr)")
    return list(dict.fromkeys(" ".join(tag.get_text().split()) for tag in found))


def contents(body: BeautifulSoup) -> list[Tag]:
    """Give each heading an id, and return those that the table of contents lists."""
    taken = set()
    for heading in body.select("h1, h2, h3, h4"):
        name = slug(heading.get_text())
        while name in taken:
            name += "-1"
        taken.add(name)
        heading["id"] = name
    return list(body.select("h2, h3"))


def slug(heading: str) -> str:
    """A heading's id, as GitHub makes it. Jupyter's form of a link to it gives the same."""
    return re.sub(r"[^\w-]", "", heading.strip().lower().replace(" ", "-"))


def _split(cell: NotebookNode) -> list[NotebookNode]:
    """Move a closing call of the harness, such as `book.plot(...)`, into a cell of its own."""
    if cell.cell_type != "code" or _fold_label(cell):
        return [cell]
    try:
        last = ast.parse(cell.source).body[-1].lineno - 1
    except (SyntaxError, ValueError, IndexError):  # a magic, or an empty cell
        return [cell]
    lines = cell.source.split("\n")
    work, call = "\n".join(lines[:last]).rstrip(), "\n".join(lines[last:])
    if not _HARNESS.match(call):
        return [cell]
    tagged = {**cell.metadata, "tags": ["harness"]}
    harness = from_dict({**cell, "source": call, "metadata": tagged})
    return [new_code_cell(work), harness] if work else [harness]


def _is_card(cell: NotebookNode) -> bool:
    return any("bug" in its.get("metadata", {}).get("bugbook", {}) for its in cell.outputs)


def _fold_label(cell: NotebookNode) -> str:
    tagged = next(filter(None, map(_FOLDED_TAGS.get, notebooks.tags(cell))), "")
    return "Setup" if _is_card(cell) else tagged


def _fold(body: BeautifulSoup, cell: NotebookNode, shown: Tag) -> None:
    if _is_card(cell) and (table := shown.select_one(".output_markdown table")):
        table["class"] = "card"
    if (label := _fold_label(cell)) and (code := shown.select_one(".input")):
        code.wrap(_tag(body, "details", "setup")).insert(0, _tag(body, "summary", "", label))


def _label_script(body: BeautifulSoup, cell: NotebookNode, shown: Tag, folder: Path | None) -> None:
    """Give a repro, or code from one of the bug's files, a button that says what it copies."""
    output = shown.select_one(".output_markdown .highlight")
    excerpt = re.search(r"""\.source\(\s*["'](\w+\.py)["']|\bbook\.diff\(""", cell.source)
    if (magic := _REPRO.match(cell.source)) and (code := shown.select_one(".input .highlight")):
        _add_copy_button(body, code, "Copy the repro", magic[1])
        code.insert_after(_tag(body, "p", "hint", "To edit and run it, download the notebook."))
    elif output and ".show_repro()" in cell.source:
        _add_copy_button(body, output, "Copy the repro")
    elif output and excerpt and folder:
        path = folder / (excerpt[1] or "fix.py")
        if path.is_file() and not path.is_symlink():  # an excerpt would lack its imports
            button = _add_copy_button(body, output, f"Copy all of {path.name}", path.name)
            button["data-text"] = mask_secrets(path.read_text("utf-8-sig", errors="replace"))


def _add_copy_buttons(body: BeautifulSoup) -> None:
    """Give one to each block of code in prose. A block that is not highlighted is an output."""
    for code in body.select(":is(.text_cell, .output_markdown) .highlight:has(span[class])"):
        if not code.find_parent(class_="repro"):
            _add_copy_button(body, code, "Copy")


def _add_copy_button(body: BeautifulSoup, code: Tag, action: str, label: str = "") -> Tag:
    bar, button = _tag(body, "div", "bar"), _tag(body, "button", "copy", action)
    button["hidden"] = ""
    bar.extend([_tag(body, "span", "", label), button])
    code.wrap(_tag(body, "div", "repro")).insert(0, bar)
    return button


def _render_formulas(body: BeautifulSoup, notebook: NotebookNode) -> None:
    # Only the Markdown tells a formula from dollar signs that were escaped.
    prose = (cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    formulas = {formula for source in prose for formula in _FORMULA.findall(source)}
    for text in body.find_all(string=_FORMULA):
        if text.find_parent(class_="text_cell") and not text.find_parent(["code", "pre"]):
            html = "".join(_as_html(part, formulas) for part in _FORMULA.split(str(text)))
            text.replace_with(BeautifulSoup(html, "html.parser"))


def _as_html(text: str, formulas: set[str]) -> str:
    if text in formulas:
        with suppress(Exception):  # bad TeX stays as written; its errors have no common base
            return convert(text.strip("$"), display="block" if text[1] == "$" else "inline")
    return escape(text)


def _tag(body: BeautifulSoup, name: str, css_class: str, text: str = "") -> Tag:
    return body.new_tag(name, attrs={"class": css_class} if css_class else {}, string=text)


def _export(notebook: NotebookNode) -> BeautifulSoup:
    body = BeautifulSoup(_exporter().from_notebook_node(notebook)[0], "html.parser")
    _render_formulas(body, notebook)
    # The content security policy blocks most of these, but not a redirect by `meta`.
    for tag in body.select("script, meta, link, iframe"):
        tag.extract()
    for image in body.select('img:not([src^="data:"])'):
        image.replace_with(str(image.get("alt", "")))
    return body


@cache
def _exporter() -> HTMLExporter:
    return HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        exclude_raw=True,
    )
