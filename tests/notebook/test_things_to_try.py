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
each_thing = pytest.mark.parametrize(
    ("chapter", "number"),
    [
        pytest.param(chapter, number, id=f"{chapter.id}-{number + 1}")
        for chapter in discovery.built_in().chapters()
        for number in range(2)
    ],
)


def thing_of(chapter, number):
    return tomllib.loads((FOLDER / f"{chapter.id}.toml").read_text())["thing"][number]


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


@each_thing
def test_the_edit_fits_the_notebook(chapter, number):
    notebook = notebooks.read(chapter.notebook)
    before = notebooks.code_digest(notebook)
    edit(notebook, thing_of(chapter, number))
    assert notebooks.code_digest(notebook) != before


@pytest.mark.slow
@each_thing
def test_it_runs_to_its_end_after_the_edit(chapter, number):
    if chapter.bug and chapter.bug.gpus and (obstacle := drygpu.obstacle()):
        pytest.skip(obstacle)
    thing = thing_of(chapter, number)
    job = job_for(chapter, {"device": "cpu", "max_mib": "8", "repeats": "3"})
    edit(job.notebook, thing)

    notebook, result = execute(job)

    assert result.error is None
    if shows := thing.get("shows"):
        stored = text_of(notebooks.read(chapter.notebook))
        assert text_of(notebook).count(shows) > stored.count(shows)
