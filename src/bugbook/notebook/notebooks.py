"""Read notebook files, and what a run has stored in their outputs."""

import hashlib
import importlib.metadata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from bugbook.core import markup, stored
from bugbook.core.errors import Unsupported, UsageError
from bugbook.notebook.printing import MAX_PRINTED

FORMAT = 1
_BANNER = "papermill-error-cell-tag"  # on the cells of red text that it adds to a failed run
_STOPPED = "bugbook.Stopped"  # the error of a cell that was ended from outside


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
    notebook.cells = [cell for cell in notebook.cells if _BANNER not in tags(cell)]
    return notebook


def to_text(notebook: NotebookNode) -> str:
    return f"{nbformat.writes(notebook)}\n"


def tags(cell: NotebookNode) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]


def code_digest(notebook: NotebookNode) -> str:
    code = "\0".join(cell.source for cell in code_cells(notebook))
    return hashlib.sha256(code.encode()).hexdigest()


def stamp(notebook: NotebookNode) -> None:
    """Note which code and which torch the outputs are from. Call it on the machine that ran it."""
    notebook.metadata.bugbook = {"format": FORMAT, "code_sha256": code_digest(notebook)}
    with suppress(importlib.metadata.PackageNotFoundError):
        notebook.metadata.bugbook.torch = importlib.metadata.version("torch")


def tidy(notebook: NotebookNode) -> NotebookNode:
    """Drop what papermill noted about one run, which would change with every commit."""
    notebook.metadata.pop("papermill", None)
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
    return notebook


def shorten(cell: NotebookNode) -> None:
    """Keep both ends of a value or an error that is too long. `printing` cuts the streams."""

    def trim(text: str) -> str:
        if len(text) > MAX_PRINTED:
            cell.metadata.shortened = True
        return markup.trim(text, MAX_PRINTED)

    outputs = cell.get("outputs", ())
    streams = [output for output in outputs if output.output_type == "stream"]
    if sum(len(stream.text) for stream in streams) > MAX_PRINTED:
        cell.metadata.shortened = True
    for output in outputs:
        if "text/plain" in output.get("data", ()):
            output.data["text/plain"] = trim(output.data["text/plain"])
        elif output.output_type == "error":
            output.update(evalue=trim(output.evalue), traceback=list(map(trim, output.traceback)))


def records(notebook: NotebookNode) -> dict[str, Any]:
    """Everything that `display.note` stored. Of two records with one name, the first counts."""
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return {
        name: record
        for output in reversed(outputs)
        for name, record in output.get("metadata", {}).get("bugbook", {}).items()
    }


def shows_gpu_work(notebook: NotebookNode) -> bool:
    """Whether its repro ran on a real GPU, or one of its plots is of a GPU's work."""
    plotted = any(plot.get("on_gpu") for plot in plots(notebook))
    return plotted or str(records(notebook).get("device")).startswith("cuda")


def plots(notebook: NotebookNode) -> list[dict[str, Any]]:
    """What each figure was drawn from."""
    outputs = (output for cell in code_cells(notebook) for output in cell.outputs)
    return [data for output in outputs if (data := output.get("metadata", {}).get("image/png"))]


def difference(stored: NotebookNode, fresh: NotebookNode) -> str | None:
    """The first of the outputs that nbval compares in which two runs of one notebook differ."""
    cells = [cell for cell in code_cells(fresh) if "injected-parameters" not in tags(cell)]
    for number, (old, new) in enumerate(zip(code_cells(stored), cells, strict=True), 1):
        if (before := _compared(old)) != (after := _compared(new)):
            return f"cell {number} gave {after!r:.300}, and has {before!r:.300} stored"
    return None


def _compared(cell: NotebookNode) -> dict[str, str]:
    texts = defaultdict[str, str](str)
    for output in cell.outputs:
        shown = {output.name: output.text} if "text" in output else output.get("data", {})
        for kind in shown.keys() - {"text/markdown", "image/png", "image/jpeg"}:
            texts[kind] += str(shown[kind])
    return dict(texts)


def mark_stopped(notebook: NotebookNode, why: str) -> bool:
    """Give the last cell that papermill started an error of its own. False if it started none."""
    for cell in reversed(code_cells(notebook)):
        if cell.metadata.get("papermill", {}).get("start_time"):
            error = nbformat.v4.new_output("error", ename=_STOPPED, evalue=why, traceback=[why])
            cell.outputs.append(error)
            return True
    return False


def failed_cell(notebook: NotebookNode) -> tuple[NotebookNode, str] | None:
    """The cell that it stopped in, and why. papermill says "completed" even after a crash."""
    cells = code_cells(notebook)
    for number, cell in enumerate(cells, 1):
        place = f"cell {number} of {len(cells)}"
        for output in cell.outputs:
            if output.output_type == "error":
                ending = "did not finish" if output.ename == _STOPPED else f"raised {output.ename}"
                message = markup.trim(output.evalue.strip().partition("\n")[0], separator=" ")
                return cell, f"{place} {ending}: {message}"
        if cell.execution_count is None:
            return cell, f"{place} never ran"
    return None


def why_unsupported(notebook: NotebookNode) -> str | None:
    """What this system lacks, if it stopped for that."""
    outputs = (output for cell in code_cells(notebook) for output in cell.outputs)
    return next((o.evalue for o in outputs if o.get("ename") == Unsupported.__name__), None)


def failure(notebook: NotebookNode) -> str | None:
    """Why a notebook did not run to its end, if it did not."""
    failed = failed_cell(notebook)
    return failed[1] if failed else None
