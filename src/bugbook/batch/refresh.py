"""Rewrite the committed notebooks with fresh outputs: `make refresh`.

python -m bugbook.batch.refresh [ID...]
"""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from nbformat import NotebookNode

from bugbook.batch import notebooks
from bugbook.batch.run import run_notebooks
from bugbook.core import catalog
from bugbook.core.errors import exit_status
from bugbook.core.files import write_whole
from bugbook.isolate import dry

RUN_FOLDER = Path("build/refresh")


def refresh(ids: Sequence[str], run_folder: Path = RUN_FOLDER) -> int:
    chapters = catalog.current().chapters(ids)
    results = run_notebooks(chapters, {}, run_folder)
    for chapter, result in zip(chapters, results, strict=True):
        if result.error:
            print(f"{chapter.id}: left as it was, because {result.error}")
            continue
        fresh = tidy(notebooks.read(run_folder / chapter.notebook.name))
        write_whole(run_folder / chapter.notebook.name, notebooks.to_text(fresh))
        if dry.active():
            print(f"{chapter.id}: left as it was, because a run on dry GPUs has no times")
        elif would_lose_gpu_outputs(notebooks.read(chapter.notebook), fresh):
            print(f"{chapter.id}: left as it was, because its GPU outputs are still current")
        else:
            write_whole(chapter.notebook, notebooks.to_text(fresh))
            print(f"{chapter.id}: refreshed")
    return int(any(result.error for result in results))


def tidy(notebook: NotebookNode) -> NotebookNode:
    """Drop what papermill noted about this one run, and note which code the outputs are from."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.bugbook = {"format": notebooks.FORMAT, "code_sha256": code_digest(notebook)}
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
    return notebook


def code_digest(notebook: NotebookNode) -> str:
    code = "\0".join(cell.source for cell in notebooks.code_cells(notebook))
    return hashlib.sha256(code.encode()).hexdigest()


def would_lose_gpu_outputs(committed: NotebookNode, fresh: NotebookNode) -> bool:
    return (
        _ran_on_gpu(committed)
        and not _ran_on_gpu(fresh)
        and committed.metadata.get("bugbook", {}).get("code_sha256") == code_digest(fresh)
        and _compared_text(committed) == _compared_text(fresh)
    )


def _ran_on_gpu(notebook: NotebookNode) -> bool:
    return str(notebooks.records(notebook).get("device")).startswith("cuda")


def _compared_text(notebook: NotebookNode) -> str:
    """What nbval compares, which includes the sources that the notebook shows."""
    outputs = [output for cell in notebooks.code_cells(notebook) for output in cell.outputs]
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: refresh(sys.argv[1:])))
