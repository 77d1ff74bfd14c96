"""`bugbook run --update`."""

from pathlib import Path

import pytest
from expecttest import assert_expected_inline
from nbformat.v4 import new_code_cell, new_notebook, new_output
from toy_notebooks import bug_folder

from bugbook import drygpu
from bugbook.cli import main
from bugbook.notebook import notebooks, update


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(name):
    return Path(name, f"{name}.ipynb")


@pytest.mark.slow
def test_only_a_notebook_that_ran_to_its_end_is_rewritten(tmp_path, capsys):
    bug_folder(tmp_path, "good", "print('new')")
    bug_folder(tmp_path, "bad", "1 / 0")
    before = stored("bad").read_bytes()
    assert main(["run", "good", "bad", "--update", "--force"]) == 1
    assert stored("bad").read_bytes() == before
    assert notebooks.read(stored("good")).cells[1].outputs[0].text == "new\n"
    assert "papermill" not in stored("good").read_text()
    assert stored("good").read_text() == Path("build/run/good.ipynb").read_text()
    assert_expected_inline(
        capsys.readouterr().out,
        """\
The repro's verdict, by evidence:
ID    NOTEBOOK  REAL  DRY-GPU  REENACTED  WHY
good  ok        -     -        -
bad   failed    -     -        -          cell 2 of 2 raised ZeroDivisionError: division by zero
The executed notebooks and results.json are in build/run.
good: updated
bad: left as it was, because cell 2 of 2 raised ZeroDivisionError: division by zero
""",
    )


@pytest.mark.slow
def test_an_edit_during_the_run_is_kept(tmp_path, capsys):
    bug_folder(tmp_path, "a", f"open({str(stored('a').absolute())!r}, 'w').write('mine')")
    assert main(["run", "a", "--update", "--force"]) == 1
    assert stored("a").read_text() == "mine"
    assert "edited during the run" in capsys.readouterr().out


def test_a_notebook_of_an_installed_wheel_is_refused_before_the_run(tmp_path, capsys):
    bug_folder(tmp_path, "a", "1")
    Path("a-1.0.dist-info").mkdir()
    Path("a-1.0.dist-info/RECORD").write_text("a/a.ipynb,sha256=x,1\r\n")
    assert main(["run", "a", "--update", "--force"]) == 2
    assert "belongs to an installed package" in capsys.readouterr().err
    assert not Path("build").exists()


@pytest.mark.slow
def test_a_run_under_dry_gpus_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(drygpu, "active", lambda: True)
    bug_folder(tmp_path, "a", "1")
    before = stored("a").read_bytes()
    assert main(["run", "a", "--update", "--force"]) == 0
    assert stored("a").read_bytes() == before


@pytest.mark.slow
def test_check_fails_where_nbval_would(tmp_path, monkeypatch, capsys):
    bug_folder(tmp_path, "a", "import os; print(os.environ.get('WORD'))")
    assert main(["run", "a", "--update", "--check"]) == 0
    before = stored("a").read_bytes()
    monkeypatch.setenv("WORD", "other")
    assert main(["run", "a", "--update", "--check"]) == 1
    assert "cell 2 gave {'stdout': 'other" in capsys.readouterr().out
    assert stored("a").read_bytes() == before


@pytest.mark.slow
def test_only_force_replaces_the_current_outputs_of_a_newer_torch(tmp_path):
    bug_folder(tmp_path, "a", "1")
    assert main(["run", "a", "--update"]) == 0
    notebook = notebooks.read(stored("a"))
    notebook.metadata.bugbook.torch = "99.0.0"
    stored("a").write_text(notebooks.to_text(notebook))
    assert main(["run", "a", "--update"]) == 0
    assert "99.0.0" in stored("a").read_text()
    assert main(["run", "a", "--update", "--force"]) == 0
    assert "99.0.0" not in stored("a").read_text()


def ran(device="cpu", torch="2.16.0", code="book.card()", shown="def fix(): ...", plot=None):
    text = new_output(
        "display_data", {"text/plain": shown}, metadata={"bugbook": {"device": device}}
    )
    picture = new_output("display_data", {"image/png": ""}, metadata={"image/png": plot or {}})
    notebook = new_notebook(cells=[new_code_cell(code, outputs=[text, picture])])
    notebooks.stamp(notebook)
    notebook.metadata.bugbook.torch = torch
    return notebook


@pytest.mark.parametrize(
    ("before", "fresh", "kept"),
    [
        (ran("cuda:0"), ran(), True),
        (ran(plot={"on_gpu": True}), ran(), True),
        (ran("cuda:0"), ran("cuda:0"), False),
        (ran(), ran(), False),
        (ran("cuda:0"), ran(code="book.card(); 1"), False),
        (ran("cuda:0"), ran(shown="def other(): ..."), False),
        (ran(), ran(torch="2.11.0"), True),
        (ran(), ran("cuda:0", torch="2.11.0"), False),
        (ran(torch="2.9.0"), ran(), False),
    ],
)
def test_better_outputs_are_kept_while_they_are_current(before, fresh, kept):
    assert bool(update.why_keep(before, fresh)) is kept
