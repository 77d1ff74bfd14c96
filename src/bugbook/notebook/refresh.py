"""Rewrite the committed notebooks with fresh outputs: `make refresh`."""

import argparse
import hashlib
import importlib.metadata
import sys
from collections.abc import Sequence
from pathlib import Path

from nbformat import NotebookNode
from packaging.version import Version

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.core.errors import exit_status
from bugbook.core.files import write_whole
from bugbook.notebook import notebooks, results
from bugbook.notebook.run import run_notebooks

RUN_FOLDER = Path("build/refresh")


def refresh(
    ids: Sequence[str], run_folder: Path = RUN_FOLDER, *, check: bool = False, force: bool = False
) -> int:
    chapters, status = discovery.current().chapters(ids), 0
    for chapter, result in zip(chapters, run_notebooks(chapters, {}, run_folder), strict=True):
        committed, path = notebooks.read(chapter.notebook), run_folder / chapter.notebook.name
        why = result.error
        if not why:
            fresh = tidy(notebooks.read(path))
            results.output_folder(run_folder).write({path.name: notebooks.to_text(fresh)})
            if check and _same_code(committed, fresh):
                why = notebooks.difference(committed, fresh)
        if why and result.status != "skipped":
            status = 1
        if not why and drygpu.active():
            why = "a run on dry GPUs has no times"
        if why := why or (None if force else why_keep(committed, fresh)):
            print(f"{chapter.id}: left as it was, because {why}")
        else:
            write_whole(chapter.notebook, notebooks.to_text(fresh))
            print(f"{chapter.id}: refreshed")
    return status


def tidy(notebook: NotebookNode) -> NotebookNode:
    """Drop what papermill noted about this one run, and note which code the outputs are from."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.bugbook = {
        "format": notebooks.FORMAT,
        "code_sha256": code_digest(notebook),
        "torch": importlib.metadata.version("torch"),
    }
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
    return notebook


def code_digest(notebook: NotebookNode) -> str:
    code = "\0".join(cell.source for cell in notebooks.code_cells(notebook))
    return hashlib.sha256(code.encode()).hexdigest()


def why_keep(committed: NotebookNode, fresh: NotebookNode) -> str | None:
    """Outputs that are still current give way only to a GPU's, or to those of no older a torch."""
    cards = [notebooks.records(notebook).get("bug") for notebook in (committed, fresh)]
    if not _same_code(committed, fresh) or cards[0] != cards[1]:
        return None
    if notebooks.difference(committed, fresh) or notebooks.shows_gpu_work(fresh):
        return None
    if notebooks.shows_gpu_work(committed):
        return "its GPU outputs are still current (--force replaces them)"
    then, now = (Version(n.metadata.bugbook.get("torch", "0")) for n in (committed, fresh))
    if then.release > now.release:
        return f"its outputs from torch {then} are still current (--force replaces them)"
    return None


def _same_code(committed: NotebookNode, fresh: NotebookNode) -> bool:
    return bool(committed.metadata.get("bugbook", {}).get("code_sha256") == code_digest(fresh))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("make refresh", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: every notebook")
    parser.add_argument("--check", action="store_true", help="fail where nbval would have")
    parser.add_argument("--force", action="store_true", help="replace better outputs too")
    sys.exit(exit_status(lambda: refresh(**vars(parser.parse_args()))))
