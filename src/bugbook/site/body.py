"""Turn a notebook, or Markdown, into the HTML of a page's body."""

import copy
import re
from functools import cache

from bs4 import BeautifulSoup, Tag
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook

from bugbook.notebook import notebooks

_FOLDED_TAGS = {"parameters": "Parameters", "injected-parameters": "Parameters of this run"}


def of_markdown(text: str) -> BeautifulSoup:
    body = _export(new_notebook(cells=[new_markdown_cell(text)]))
    for script in body.select("details .highlight"):
        _add_copy_button(body, script, "")
    return body


def of_notebook(original: NotebookNode) -> BeautifulSoup:
    notebook = copy.deepcopy(original)
    for cell in notebooks.code_cells(notebook):  # what is left is highlighted as Python
        cell.source = re.sub(r"\A%%repro\b.*\n", "", cell.source)
    body, failed = _export(notebook), notebooks.failed_cell(original)
    cells = [cell for cell in original.cells if cell.cell_type == "code"]
    for cell, shown in zip(cells, body.find_all(class_="code_cell", recursive=False), strict=False):
        if failed and cell is failed[0]:
            shown["id"] = "stopped-here"
            shown.insert(0, _tag(body, "p", "stop", "The run stopped in this cell."))
        _add_controls(body, cell, shown)
    return body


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


def _add_controls(body: BeautifulSoup, cell: NotebookNode, shown: Tag) -> None:
    """Give a repro its copy button, and fold the code that a reader can skip."""
    code = shown.select_one(".input")
    if magic := re.match(r"%%repro\b.*", cell.source):
        _add_copy_button(body, shown.select_one(".input .highlight"), magic[0])
    elif ".show_repro(" in cell.source:
        what = "repro" if ".show_repro()" in cell.source else "script"
        _add_copy_button(body, shown.select_one(".output_markdown .highlight"), "", what)
    folded = next(filter(None, map(_FOLDED_TAGS.get, notebooks.tags(cell))), "")
    is_card = any("bug" in o.get("metadata", {}).get("bugbook", {}) for o in cell.outputs)
    if is_card and (table := shown.select_one(".output_markdown table")):
        table["class"], folded = "card", "Setup"
    if folded and code:  # so that the card is on the first screen
        code.wrap(_tag(body, "details", "setup")).insert(0, _tag(body, "summary", "", folded))


def _add_copy_button(
    body: BeautifulSoup, code: Tag | None, label: str, what: str = "repro"
) -> None:
    if code:
        bar, button = _tag(body, "div", "bar"), _tag(body, "button", "copy", f"Copy the {what}")
        button["hidden"] = ""
        bar.extend([_tag(body, "span", "", label), button])
        code.wrap(_tag(body, "div", "repro")).insert(0, bar)


def _tag(body: BeautifulSoup, name: str, css_class: str, text: str = "") -> Tag:
    return body.new_tag(name, attrs={"class": css_class} if css_class else {}, string=text)


def _export(notebook: NotebookNode) -> BeautifulSoup:
    body = BeautifulSoup(_exporter().from_notebook_node(notebook)[0], "html.parser")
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
