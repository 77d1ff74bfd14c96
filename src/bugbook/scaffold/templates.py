"""Write a new bug's bug.toml and notebook."""

from collections.abc import Sequence
from pathlib import Path

import tomlkit
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell as code
from nbformat.v4 import new_markdown_cell as prose
from nbformat.v4 import new_notebook

from bugbook.catalog import discovery
from bugbook.catalog.records import DEFAULT_SECONDS, Chapter, Repro, Symptom
from bugbook.core import markup
from bugbook.core.errors import UsageError
from bugbook.notebook import notebooks
from bugbook.notebook.execute import execute
from bugbook.notebook.results import RunResult
from bugbook.notebook.run import job_for

_PARAMETERS = 'device = "auto"\nmax_mib = 0\nrepeats = 7'
_SETUP = """from bugbook import Workbook

%load_ext bugbook
book = Workbook(".", device=device, max_mib=max_mib, repeats=repeats)
book.card()"""
_NEXT = """## Taking it further

A failure alone does not show that the library is at fault: check the script against the \
documentation.

- **The cause.** Add cells here that change one thing at a time, until the failure comes and goes \
at your will. A cell that starts with `%%repro` runs in a child process, so it may crash. \
Put the cause in one sentence as `fault = "..."` in `bug.toml`.
- **A fix.** Write it in `fix.py`, name the function that it replaces under `[replaces]` in \
`bug.toml`, and add a cell with `book.run_fix()`.
{releases}- **Upstream.** If the fault is PyTorch's, `bugbook issue FOLDER` prints a \
draft for its tracker."""
_ON_VERSION = """And on the newest recorded version of the package that has the bug, which is \
installed into bugbook's cache on first use:"""
_RECORD = """- **The releases.** Run `bugbook matrix FOLDER --torch 2.1..2.14 --record`, and add a \
cell with `book.releases()`. For a package of your own, give `--package NAME==SPEC` in place of \
`--torch`.
"""


def checked_title(title: str | None, default: str) -> str:
    title = " ".join((title or "").split()) or default
    if not title.isprintable():
        raise UsageError(f"--title {title!r} has characters that cannot be printed.")
    return title


def bug_toml(
    name: str, title: str, gpus: int, order: int, repro: Repro, packages: Sequence[str]
) -> str:
    """Its text, in format 1 unless it needs a later key."""
    table: dict[str, object] = {"format": 1, "id": name, "title": title, "gpus": gpus}
    if order:
        table["order"] = order
    if repro.seconds != DEFAULT_SECONDS:
        table |= {"format": 2, "timeout": repro.seconds}
    if repro.ranks > 1:
        table |= {"format": 2, "ranks": repro.ranks}
    if repro.env:
        table |= {"format": 2, "env": dict(repro.env)}
    if repro.confined:
        table |= {"format": 2, "confined": True}
    if packages:
        table |= {"format": 2, "packages": list(packages)}
    signature = repro.signature
    if signature.symptoms:
        symptoms = list(map(str, signature.symptoms))
        readable = "'" not in signature.pattern and signature.pattern.isprintable()
        pattern = tomlkit.string(signature.pattern, literal=readable)
        output = tomlkit.string(signature.output, multiline=True)
        parts = {"symptoms": symptoms, "pattern": pattern, "output": output}
        table["signature"] = {key: value for key, value in parts.items() if value}
        if Symptom.OUTPUT in signature.symptoms:
            table["format"] = 2
    return tomlkit.dumps(table)


def opening() -> list[NotebookNode]:
    """The parameters, and the cell that shows the card."""
    return [code(_PARAMETERS, metadata={"tags": ["parameters"]}), code(_SETUP)]


def cells(
    title: str,
    paragraphs: Sequence[str],
    changes: Sequence[str],
    *,
    dry_gpus: int,
    has_history: bool,
    version: str | None,
) -> list[NotebookNode]:
    """A report's cells. `version` is one of its package to run the repro on as well."""
    made = [prose(f"# {markup.escape(title)}"), *opening()]
    if paragraphs:
        quoted = (f"> {markup.inline(' '.join(words.split()))}" for words in paragraphs)
        made.append(prose("## The report\n\n" + "\n>\n".join(quoted)))
    made += [prose("## The repro"), code("book.show_repro()")]
    if changes:
        listed = "\n".join(f"- {markup.inline(change)}" for change in changes)
        made.append(
            prose(f"How `bugbook new` made it from the text that it was given:\n\n{listed}")
        )
    made += [prose("## What happens"), code("book.run_repro()\nbook.usage()")]
    if dry_gpus:
        made.append(code(f"book.run_repro(dry_gpus={dry_gpus})"))
    if version:
        on_gpus = f", dry_gpus={dry_gpus}" if dry_gpus else ""
        made += [prose(_ON_VERSION), code(f'book.run_repro(version="{version}"{on_gpus})')]
    if has_history:
        made += [prose("## The releases"), code("book.releases()")]
    return [
        *made,
        prose("## The environment"),
        code("book.environment()"),
        prose(_NEXT.format(releases="" if has_history else _RECORD)),
    ]


def execute_in(folder: Path, cells: Sequence[NotebookNode]) -> RunResult:
    """Make these cells the notebook of the bug in `folder`, with their outputs."""
    bug = discovery.load(folder)
    path = folder / f"{bug.id}.ipynb"
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    draft = new_notebook(cells=list(cells), metadata={"kernelspec": kernel})
    path.write_text(notebooks.to_text(draft), encoding="utf-8")
    executed, result = execute(job_for(Chapter(path, bug), {}))
    path.write_text(notebooks.to_text(notebooks.tidy(executed)), encoding="utf-8")
    return result
