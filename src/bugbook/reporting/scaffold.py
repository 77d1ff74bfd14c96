"""The text of a new report's bug.toml and notebook."""

from collections.abc import Sequence

import tomlkit
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell as code
from nbformat.v4 import new_markdown_cell as prose
from nbformat.v4 import new_notebook

from bugbook import catalog, markup
from bugbook.model import Signature

_PARAMETERS = 'device = "auto"\nmax_mib = 0\nrepeats = 7'
_SETUP = """from bugbook.reporting.notebook import Report

report = Report(".", timeout={timeout:g}, device=device, max_mib=max_mib, repeats=repeats)
report.card()"""
_NEXT = """## Taking it further

A failure alone does not show that PyTorch is at fault: check the script against the documentation.

- **The cause.** Add cells here that change one thing at a time, until the failure comes and goes \
at your will. Put it in one sentence as `fault = "..."` in `bug.toml`.
- **A fix.** Add a cell with the workaround, and the repro's check to show that it holds.
{releases}- **Upstream.** `bugbook issue FOLDER` prints a draft for PyTorch's tracker."""
_RECORD = """- **The releases.** Run `bugbook matrix FOLDER --torch 2.1..2.14 --record`, and add a \
cell with `report.releases()`.
"""


def bug_toml(name: str, title: str, gpus: int, signature: Signature) -> str:
    table: dict[str, object] = {"format": catalog.FORMAT, "id": name, "title": title, "gpus": gpus}
    if signature.symptoms:
        symptoms = list(map(str, signature.symptoms))
        readable = "'" not in signature.pattern and signature.pattern.isprintable()
        pattern = tomlkit.string(signature.pattern, literal=readable)
        table["signature"] = {"symptoms": symptoms, "pattern": pattern}
    return tomlkit.dumps(table)


def notebook(
    title: str, changes: Sequence[str], *, timeout: float, dry_gpus: int, has_history: bool
) -> NotebookNode:
    cells = [
        prose(f"# {markup.escape(title)}"),
        code(_PARAMETERS, metadata={"tags": ["parameters"]}),
        code(_SETUP.format(timeout=timeout)),
        prose("## The repro"),
        code("report.show_repro()"),
    ]
    if changes:
        listed = "\n".join(f"- {markup.escape(change)}" for change in changes)
        cells.append(
            prose(f"How `bugbook new` made it from the text that it was given:\n\n{listed}")
        )
    cells += [prose("## What happens"), code("report.run_repro()", metadata={"tags": ["timing"]})]
    if dry_gpus:
        cells.append(code(f"report.run_repro(dry_gpus={dry_gpus})"))
    if has_history:
        cells += [prose("## The releases"), code("report.releases()")]
    cells += [
        prose("## The environment"),
        code("report.environment()"),
        prose(_NEXT.format(releases="" if has_history else _RECORD)),
    ]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    made: NotebookNode = new_notebook(cells=cells, metadata={"kernelspec": kernel})
    return made
