"""A notebook still runs after the edit that its "Two things to try" asks for."""

import pytest

from bugbook.catalog import discovery
from bugbook.notebook import notebooks
from bugbook.notebook.execute import execute
from bugbook.notebook.run import job_for

CHAPTERS = {chapter.id: chapter for chapter in discovery.built_in().chapters()}
# The code to replace, its replacement, and anything that the notebook must then print.
EDITS = {
    "btrifact_empty_info": (
        "empties = torch.zeros(1024, 0, 0,",
        "empties = torch.ones(1024, 1, 1,",
        "this input does not show the bug.",
    ),
    "cdist_cancellation": ("paris = torch.tensor([48.8, 2.3])", "paris = torch.zeros(2)", ""),
    "group_norm_channels_last": ("maps = (288 +", "maps = (15 +", ""),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITS)
def test_it_runs_on_after_the_edit(name):
    old, new, sentence = EDITS[name]
    job = job_for(CHAPTERS[name], {"device": "cpu"})
    (edited,) = (cell for cell in notebooks.code_cells(job.notebook) if old in cell.source)
    edited.source = edited.source.replace(old, new)
    cells = job.notebook.cells
    timings = next(n for n, cell in enumerate(cells) if "## Time and memory" in cell.source)
    del cells[timings:]  # slow, and no edit reaches them

    notebook, result = execute(job)

    assert result.error is None
    outputs = (output for cell in notebooks.code_cells(notebook) for output in cell.outputs)
    assert sentence in "".join(output.get("text", "") for output in outputs)
