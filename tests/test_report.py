"""The displays and the site."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pytest
import torch
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from nbconvert.filters import markdown2html_mistune
from nbformat.v4 import new_code_cell, new_notebook

from bugbook.batch import results
from bugbook.cli import main
from bugbook.core import catalog, markup
from bugbook.core.errors import UsageError
from bugbook.core.records import Evidence, Outcome, Verdict
from bugbook.isolate.runner import Runner
from bugbook.report import injected, workbook
from bugbook.report.workbook import Workbook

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
    bug = next(bug for bug in catalog.built_in().all_bugs() if not bug.gpus)
    return Workbook(bug.id, device="cpu", max_mib=1, repeats=3)


def test_a_reenactment_must_fail_and_in_the_right_way(book):
    with pytest.raises(AssertionError, match="did not fail"), book.reenactment():
        pass
    with pytest.raises(KeyError), book.reenactment():
        raise KeyError("something else")


def test_a_verdict_must_agree_with_the_history_where_there_is_one(book, monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: Outcome(Verdict.DIFFERENT, Evidence.REAL))
    monkeypatch.setattr(torch, "__version__", "99.0.0")
    book.run_repro()
    monkeypatch.setattr(torch, "__version__", "2.14.1+cpu")
    with pytest.raises(AssertionError, match=r"history\.json has \w+ for 2\.14\.1"):
        book.run_repro()


def test_candidates_that_disagree_are_not_measured(book):
    with pytest.raises(AssertionError, match="not close"):
        book.measure({"fix": torch.neg, "torch": torch.abs}, lambda size: torch.ones(size // 4))


def test_a_parameter_that_papermill_injected_under_a_wrong_name_is_refused(monkeypatch):
    cells = ["", 'device = "auto"\nsize = 1', '# Parameters\nsize = 2\ndevise = "cpu"\n']
    shell = SimpleNamespace(user_ns={"In": cells}, kernel=SimpleNamespace(_allow_stdin=False))
    monkeypatch.setattr(injected, "get_ipython", lambda: shell)
    with pytest.raises(UsageError, match="Did you mean 'device'"):
        workbook.choose_machine(device="auto")
    shell.kernel._allow_stdin = True  # a reader typed that cell
    workbook.choose_machine(device="auto")


def test_the_site_is_whole_and_needs_no_network(tmp_path):
    assert (
        main(
            [
                "site",
                "--from",
                str(catalog.PACKAGE.parents[1] / "notebooks"),
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    index = BeautifulSoup((tmp_path / "index.html").read_text(), "html.parser")
    assert [a["href"] for a in index.select(".index a")] == [
        f"{chapter.id}.html" for chapter in catalog.built_in().chapters()
    ]
    assert len(index.select(".index td:nth-child(3):has(.badge)")) == len(
        catalog.built_in().all_bugs()
    )
    assert "evidence: dry-gpu" in index.select_one(".index").get_text()
    for path in tmp_path.iterdir():
        page = BeautifulSoup(path.read_text(), "html.parser")
        assert not page("script")
        assert all(img["src"].startswith("data:") and img["alt"] for img in page("img"))
        for link in page("a", href=re.compile("^(?!https://|#)")):
            assert (tmp_path / link["href"].partition("#")[0]).exists(), (path.name, link)


@pytest.mark.parametrize("change", ["outputs", "source", "execution_count", "unknown"])
def test_the_site_takes_a_cell_with_a_key_more_or_less(tmp_path, change):
    notebook = new_notebook(cells=[new_code_cell("1")])
    if notebook.cells[0].pop(change, ...) is ...:
        notebook.cells[0][change] = 1
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 0


def test_the_site_shows_a_failed_notebook_as_failed(tmp_path):
    nbformat.write(new_notebook(cells=[new_code_cell("1")]), tmp_path / "index.ipynb")
    results.store(tmp_path, results.RunResult("index", "failed", "<b>stopped</b>"))
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 0
    for name in ("index.html", "index-notebook.html"):
        assert "&lt;b&gt;stopped" in (tmp_path / "site" / name).read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "there are no notebooks"),
        ({"a.ipynb": "{"}, "is not a readable notebook"),
        ({"a.ipynb": "[]"}, "is not a readable notebook"),
        ({"a.ipynb": "", "results.json": '{"format": 2}'}, "format 2 is not 1"),
        ({"a.ipynb": "", "results.json": "[1]"}, "is damaged"),
    ],
)
def test_the_site_refuses_bad_input(tmp_path, capsys, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 2
    assert message in capsys.readouterr().err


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
