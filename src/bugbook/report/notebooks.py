"""Read notebook files, and what a run has stored in their outputs."""

from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from bugbook.errors import UsageError

FORMAT = 1


def read(path: Path) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (OSError, ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise UsageError(f"{path} is not a readable notebook: {error}") from error
    version = notebook.metadata.get("bugbook", {}).get("format", FORMAT)
    if version != FORMAT:
        raise UsageError(f"{path}: format {version!r} is not {FORMAT}, which this bugbook reads.")
    return notebook


def to_text(notebook: NotebookNode) -> str:
    return f"{nbformat.writes(notebook)}\n"


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]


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
