"""%%repro, in a real IPython shell whose children import a torch of a few lines."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from toy_torch import make_python

import bugbook
from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.releases import environments
from bugbook.report import magic
from bugbook.report.repros import Repros
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.runner import Runner

SCRIPT = "import torch\nassert torch.release < '9', 'too new'\n"
TOML = 'format = 2\nid = "mine"\ntitle = "Mine"\ngpus = 1\n[signature]\npattern = "too new"\n'
TOML += 'symptoms = ["assertion"]'
NO_CUDA = "def ones(n, device): raise RuntimeError('Found no NVIDIA driver on your system')"


@pytest.fixture
def notes(tmp_path, monkeypatch):
    make_python(tmp_path / "toy", "9.0.0", NO_CUDA)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "toy" / "site"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    monkeypatch.setattr(magic, "_repros", Repros())
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    shown = []
    monkeypatch.setattr(
        "bugbook.report.display.display", lambda data, **_: shown.append(data["text/markdown"])
    )
    return shown


@pytest.fixture
def cell(notes):
    def cell(source, flags=""):
        magic.repro(flags, source)
        return notes[-1]

    return cell


@pytest.fixture
def book(notes, tmp_path):
    (tmp_path / "work/repro.py").write_text(SCRIPT)
    (tmp_path / "work/bug.toml").write_text(TOML)
    assert main(["matrix", ".", "--record"]) == 0
    return bugbook.Workbook(".", device="cpu")


def test_it_serves_any_notebook_without_importing_torch(tmp_path):
    code = f"""
import sys
from {InteractiveShell.__module__} import InteractiveShell
from bugbook.report import display
display.note = print
shell = InteractiveShell.instance()
shell.run_cell("%load_ext bugbook").raise_error()
shell.run_cell("%%repro  # a comment\\nimport os\\nprint('{{a}} $b')\\nos.abort()").raise_error()
assert "torch" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert all(words in printed for words in ("**reproduced**", "{a} $b", "SIGABRT"))


def test_a_cell_sees_the_files_beside_its_notebook(cell, tmp_path):
    (tmp_path / "work/mine.py").write_text("VALUE = 1")
    assert "**absent**" in cell("import mine\nassert mine.VALUE == 1")
    (tmp_path / "work/mine.py").write_text("VALUE = 22")
    assert "**reproduced**" in cell("import mine\nassert mine.VALUE == 1")


def test_what_gives_no_verdict_says_so(cell):
    assert "It ran to the end" in cell("print(1)")
    lacking = cell("import torch\ntorch.ones(1, device='cuda')")
    assert all(words in lacking for words in ("**cannot-run**", "no GPU", "dry GPU"))
    assert "Evidence" not in lacking
    assert "time limit of 0.3 s" in cell("import torch\nwhile True: pass", "--timeout 0.3")


@pytest.mark.parametrize(
    ("flags", "source", "message"),
    [
        ("--torhc 2.1.0", "1", "unrecognized arguments"),
        ("--dry-gpus two", "1", "invalid int value"),
        ("--dry-gpus -1", "1", "dry"),
        ("--timeout nan", "1", "--timeout must be"),
        ("--torch newest", "1", "not a release"),
        ("--torch 2.0.0,2.1.0,2.2.0,2.3.0,2.4.0", "1", "at most 4"),
        ("--torch '2.1", "1", "No closing quotation"),
        ("", "# nothing", "has no code in it"),
    ],
)
def test_bad_input_is_refused(cell, flags, source, message):
    with pytest.raises(UsageError, match=message):
        cell(source, flags)


def test_a_typo_is_shown_at_its_line_in_the_cell_and_raises_nothing(cell):
    assert "line 3\n    x = (1,\n        ^\nSyntaxError" in cell("import torch\nx = (1,\nprint(x)")


def test_another_release_gives_its_own_verdict(book, cell, tmp_path, monkeypatch):
    old = SimpleNamespace(python=make_python(tmp_path / "old", "1.0.0"), build="toy")
    monkeypatch.setattr(environments, "provide", contextmanager(lambda *_: (yield old)))
    shown = cell(SCRIPT, "--torch 1.0.0")
    assert all(words in shown for words in ("**absent**", "torch 1.0.0"))


def test_an_edit_is_marked_and_a_comment_is_no_edit(book, cell):
    same = cell(f"# a note\n{SCRIPT}")
    assert "**reproduced**" in same
    assert "edited" not in same
    for source, verdict in {
        SCRIPT.replace("<", ">"): "**absent**",
        SCRIPT.replace("too new", "odd"): "**different**",
        "import torch": "It ran to the end",
    }.items():
        shown = cell(source)
        assert verdict in shown
        assert "edited, so it has no history" in shown


def test_the_card_and_the_cell_share_one_run_and_a_rerun_is_new(book, cell, monkeypatch):
    runs = []
    outcome = Outcome(Verdict.REPRODUCED, Evidence.REAL)
    monkeypatch.setattr(Runner, "run_once", lambda *_: runs.append(1) or outcome)
    book.card()
    cell(SCRIPT)
    assert len(runs) == 1
    cell(SCRIPT)
    assert len(runs) == 2


def test_the_unedited_cell_is_held_to_the_history(book, cell, monkeypatch):
    monkeypatch.setattr(Runner, "run_once", lambda *_: Outcome(Verdict.ABSENT, Evidence.REAL))
    with pytest.raises(AssertionError, match=r"history\.json has reproduced"):
        cell(SCRIPT)


def test_a_bug_that_needs_a_gpu_falls_back_on_dry_ones(book, cell):
    shown = cell("import torch\ntorch.ones(1, device='cuda')")
    assert "no GPU is available, so it ran on 1 dry GPU" in shown
    assert "dry GPU" not in cell("import torch\nundefined")


def test_after_an_edit_of_the_file_the_verdict_is_new_and_the_rest_runs(book, notes):
    book.run_repro()
    book.bug.repro.write_text(SCRIPT.replace("<", ">"))
    book.run_repro()
    book.show_recorded("9.0.0")
    book.releases()
    assert ["**reproduced**" in note for note in notes] == [True, False, True, False]
    assert "before repro.py or its signature changed" in notes[2]
    assert "has changed since it was recorded" in notes[3]


def test_a_fix_is_proved_only_where_the_repro_fails_without_it(notes, tmp_path, monkeypatch):
    old = SimpleNamespace(python=make_python(tmp_path / "old", "1.0.0"), build="toy")
    monkeypatch.setattr(environments, "provide", contextmanager(lambda *_: (yield old)))
    folder = tmp_path / "work"
    (folder / "repro.py").write_text(
        "import math, torch\nassert math.sqrt(1) < 0 or torch.release > '2'"
    )
    (folder / "bug.toml").write_text(
        'format = 2\nid = "a"\ntitle = "A"\n[replaces]\n"math.sqrt" = "f"'
    )
    (folder / "fix.py").write_text("def f(x): return 1")
    book = bugbook.Workbook(".", device="cpu")
    book.run_fix()
    assert "proves nothing" in notes[-1]
    with pytest.raises(AssertionError, match="with the fix"):
        book.run_fix("1.0.0")
    (folder / "fix.py").write_text("def f(x): return -1")
    book.run_fix("1.0.0")
    assert ("**absent**" in notes[-1], "proves nothing" in notes[-1]) == (True, False)
