"""A notebook runs to its end after each edit that its "Two things to try" asks for.

Each `[[thing]]` of things_to_try/<id>.toml has code to `replace`, or a last cell to `add`, and
perhaps text that the notebook then `shows`. Repros run on the installed torch, never `--torch`.
"""

import tomllib
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.notebook import notebooks
from bugbook.notebook.execute import execute
from bugbook.notebook.run import job_for

FOLDER = Path(__file__).with_name("things_to_try")
each_chapter = pytest.mark.parametrize(
    "chapter", discovery.built_in().chapters(), ids=lambda chapter: chapter.id
)


def runs_of(chapter):
    """The things to try in each run. A repro affects no other cell, so its edit can share one."""
    things = tomllib.loads((FOLDER / f"{chapter.id}.toml").read_text())["thing"]
    cells = notebooks.code_cells(notebooks.read(chapter.notebook))
    repros = "".join(cell.source for cell in cells if cell.source.startswith("%%repro"))
    first, second = (any(old in repros for old in t.get("replace", ())) for t in things)
    return [things] if first != second else [[thing] for thing in things]


def edit(notebook, thing):
    for old, new in thing.get("replace", {}).items():
        (cell,) = (cell for cell in notebooks.code_cells(notebook) if old in cell.source)
        cell.source = cell.source.replace(old, new)
    if "add" in thing:
        notebook.cells.append(new_code_cell(thing["add"]))


def text_of(notebook):
    outputs = [output for cell in notebooks.code_cells(notebook) for output in cell.outputs]
    texts = [output.get("text", "") for output in outputs]
    for kind in ("text/markdown", "text/plain"):
        texts += [output.get("data", {}).get(kind, "") for output in outputs]
    return "".join(texts)


@each_chapter
def test_the_edits_fit_the_notebook(chapter):
    for things in runs_of(chapter):
        notebook = notebooks.read(chapter.notebook)
        for thing in things:
            before = notebooks.code_digest(notebook)
            edit(notebook, thing)
            assert notebooks.code_digest(notebook) != before


@pytest.mark.slow
@each_chapter
def test_it_runs_to_its_end_after_each_edit(chapter):
    if chapter.bug and chapter.bug.gpus and (obstacle := drygpu.obstacle()):
        pytest.skip(obstacle)
    stored = text_of(notebooks.read(chapter.notebook))
    for things in runs_of(chapter):
        job = job_for(chapter, {"device": "cpu", "max_mib": "8", "repeats": "3"})
        for thing in things:
            edit(job.notebook, thing)

        notebook, result = execute(job)

        assert result.error is None
        for shows in (thing["shows"] for thing in things if "shows" in thing):
            assert text_of(notebook).count(shows) > stored.count(shows), shows
