"""The displays."""

import subprocess
import sys

import nbformat
import papermill
import pytest
import torch
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from jupyter_client.manager import run_kernel
from nbconvert.filters import markdown2html_mistune
from nbformat.v4 import new_code_cell, new_notebook

from bugbook.catalog import discovery
from bugbook.core import markup
from bugbook.notebook import notebooks
from bugbook.report.workbook import Workbook
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.runner import Runner

nasty_text = st.lists(
    st.sampled_from([*"`*_[]()<>&|$\\#~ a\n", "```", "<script>", "&amp;", "$$"]), min_size=1
).map(lambda parts: f"x{''.join(parts)}x")


def rendered(markdown):
    return BeautifulSoup(markdown2html_mistune(markdown), "html.parser")


@given(nasty_text)
def test_text_stays_text(text):
    page = rendered(markup.table(["head"], [[markup.escape(text)]]))
    assert [(cell.get_text(), cell.find()) for cell in page("td")] == [
        (" ".join(text.split()), None)
    ]
    assert [block.get_text().strip() for block in rendered(markup.fence(text))("pre")] == [text]


@pytest.fixture
def book():
    bug = next(bug for bug in discovery.built_in().all_bugs() if not bug.gpus)
    return Workbook(bug.id, device="cpu", max_mib=1, repeats=3)


def test_a_reenactment_that_passes_says_so_and_another_failure_is_raised(book, capsys):
    with book.reenactment():
        pass
    book.reenact_in_child("import torch")
    assert capsys.readouterr().out.count("this input does not show the bug.") == 2
    with pytest.raises(KeyError), book.reenactment():
        raise KeyError("something else")


def test_a_verdict_must_agree_with_the_history_where_there_is_one(book, monkeypatch):
    monkeypatch.setattr(Runner, "run_once", lambda *_: Outcome(Verdict.DIFFERENT, Evidence.REAL))
    monkeypatch.setattr(torch, "__version__", "99.0.0")
    book.run_repro()
    monkeypatch.setattr(torch, "__version__", "2.14.1+cpu")
    with pytest.raises(AssertionError, match=r"history\.json has \w+ for 2\.14\.1"):
        book.run_repro()


def test_candidates_that_disagree_are_not_measured(book):
    with pytest.raises(AssertionError, match="not close"):
        book.measure({"fix": torch.neg, "torch": torch.abs}, lambda size: torch.ones(size // 4))


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_parameter_but_a_reader_may_type_one(tmp_path):
    declared = new_code_cell('device = "auto"\nsize = 1', metadata={"tags": ["parameters"]})
    setup = "from bugbook.report.notebook import Notebook\nbook = Notebook(device=device)"
    nbformat.write(new_notebook(cells=[declared, new_code_cell(setup)]), tmp_path / "a.ipynb")
    paths, given = (tmp_path / "a.ipynb", tmp_path / "out.ipynb"), {"size": 2, "devise": "cpu"}
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'device'"):
        papermill.execute_notebook(*paths, given, kernel_name="python3", language="python")

    with run_kernel() as kernel:  # the same cells, sent as JupyterLab sends them
        for cell in notebooks.code_cells(notebooks.read(tmp_path / "out.ipynb")):
            reply = kernel.execute_interactive(cell.source, allow_stdin=True, stdin_hook=print)
            assert reply["content"]["status"] == "ok"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (new_code_cell("1"), "has an unexecuted cell"),
        (new_code_cell("import os; os._exit(1)", execution_count=1), "kernel died"),
    ],
)
def test_nbval_cannot_pass_or_hang_on_what_it_did_not_check(tmp_path, cell, message):
    nbformat.write(new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    command = [sys.executable, "-m", "pytest", "-p", "bugbook.pytest_plugin"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert finished.returncode != 0
    assert message in finished.stdout + finished.stderr
