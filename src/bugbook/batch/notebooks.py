"""Read notebook files, and what a run has stored in their outputs."""

from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from bugbook.core import markup, stored
from bugbook.core.errors import UsageError

FORMAT = 1
MAX_PRINTED = 1_000_000  # characters of one cell


def read(path: Path) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (OSError, ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise UsageError(f"{path} is not a readable notebook: {error}") from error
    stored.check_format(path, notebook.metadata.get("bugbook", {}).get("format", FORMAT), FORMAT)
    for cell in notebook.cells:  # other tools leave out what is empty
        cell.setdefault("source", "")
        if cell.setdefault("cell_type", "raw") == "code":
            cell.setdefault("outputs", [])
            cell.setdefault("execution_count", None)
    return notebook


def to_text(notebook: NotebookNode) -> str:
    return f"{nbformat.writes(notebook)}\n"


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]


def shorten(cell: NotebookNode) -> None:
    """Keep both ends of what a cell printed, if that is too much to store."""
    streams = [output for output in cell.get("outputs", ()) if output.output_type == "stream"]
    if sum(len(stream.text) for stream in streams) > MAX_PRINTED:
        streams[0].text = markup.trim("".join(stream.text for stream in streams), MAX_PRINTED)
        cell.outputs = [o for o in cell.outputs if o is streams[0] or o.output_type != "stream"]
        cell.metadata.shortened = True


def records(notebook: NotebookNode) -> dict[str, Any]:
    """Everything that `display.note` stored. Of two records with one name, the first counts."""
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return {
        name: record
        for output in reversed(outputs)
        for name, record in output.get("metadata", {}).get("bugbook", {}).items()
    }


def failure(notebook: NotebookNode) -> str | None:
    """Why it did not run to the end. papermill's own marks say "completed" even after a crash."""
    cells = code_cells(notebook)
    for number, cell in enumerate(cells, 1):
        for output in cell.outputs:
            if output.output_type == "error":
                message = output.evalue.strip().partition("\n")[0]
                return f"cell {number} of {len(cells)} raised {output.ename}: {message}"
        if cell.execution_count is None:
            return f"cell {number} of {len(cells)} never ran"
    return None
