"""`make gpu`, with small steps in place of the real ones."""

import tarfile

import pytest
import torch

from bugbook.core import catalog
from bugbook.core.errors import UsageError
from bugbook.gpu import __main__ as gpu
from bugbook.gpu import steps
from bugbook.gpu.progress import ARCHIVE
from bugbook.gpu.steps import Step


@pytest.fixture
def make_gpu(tmp_path, monkeypatch):
    """Call it with arguments. It returns the exit status and the steps that ran."""
    trail, product = tmp_path / "trail", tmp_path / "fresh.ipynb"

    def step(name, code, **options):
        start = f"print({name!r}, file=open({str(trail)!r}, 'a'), flush=True)"
        return Step(name, ("-c", f"{start}\n{code}"), **options)

    toys = [
        step("test-fails", "exit('it | broke')"),
        step("test-crashes", "import os; os.abort()"),
        step("bench", "print('| a table |\\nof results')", reports=True),
        step("refresh-a", f"open({str(product)!r}, 'w').write('cells')", product=product),
    ]
    monkeypatch.setattr(steps, "every_step", lambda: toys)
    monkeypatch.setattr(gpu, "_machine", lambda env: "a toy")

    def make_gpu(*arguments):
        trail.write_text("")
        return gpu.main([*arguments, f"--out={tmp_path / 'out'}"]), trail.read_text().split()

    return make_gpu


def test_it_goes_past_failures_and_leaves_one_archive(make_gpu, tmp_path):
    assert make_gpu() == (1, ["test-fails", "test-crashes", "bench", "refresh-a"])
    with tarfile.open(tmp_path / "out" / ARCHIVE) as archive:
        files = {m.name: archive.extractfile(m).read().decode() for m in archive if m.isfile()}
    for words in ("2 failed, 2 passed", "it &#124; broke", "SIGABRT", "| a table |\nof results"):
        assert words in files["bugbook-gpu/summary.md"]
    assert "it | broke" in files["bugbook-gpu/logs/test-fails.txt"]
    assert files["bugbook-gpu/notebooks/fresh.ipynb"] == "cells"


def test_it_resumes_with_what_was_never_run_and_then_what_failed(make_gpu, monkeypatch):
    assert make_gpu("bench") == make_gpu("bench") == (0, ["bench"])
    assert make_gpu("test") == (1, ["test-fails", "test-crashes"])
    assert make_gpu()[1] == ["refresh-a", "test-fails", "test-crashes"]
    monkeypatch.setattr(steps, "code_digest", lambda: "edited")
    assert make_gpu()[1] == ["test-fails", "test-crashes", "bench", "refresh-a"]


def test_a_step_that_hangs_is_stopped(make_gpu, monkeypatch, capsys):
    hangs = Step("hangs", ("-c", "import time; time.sleep(300)"))
    monkeypatch.setattr(steps, "every_step", lambda: [hangs])
    monkeypatch.setattr(gpu, "STEP_SECONDS", 0.2)
    assert make_gpu()[0] == 1
    assert "stopped at the time limit" in capsys.readouterr().err


@pytest.mark.parametrize("state", ['{"format": 2, "steps": {}}', "", "[]"])
def test_bad_input_is_named_and_nothing_is_lost(make_gpu, tmp_path, state):
    with pytest.raises(UsageError, match="Did you mean 'bench'"):
        make_gpu("bnech")
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "steps.json").write_text(state)
    with pytest.raises(UsageError, match=r"steps\.json: "):
        make_gpu()
    assert path.read_text() == state


def test_the_steps_cover_every_notebook_and_the_tests_of_every_kernel():
    names = {step.name for step in steps.every_step()}
    for chapter in catalog.built_in().chapters():
        assert {f"nbval-{chapter.id}", f"refresh-{chapter.id}"} <= names
    for path in steps.ROOT.glob("tests/bugs/test_*.py"):
        if "DataLoader" not in path.read_text():  # its workers have no use for a GPU
            assert path.stem.replace("_", "-", 1) in names


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_refuses(tmp_path):
    with pytest.raises(UsageError, match="To rehearse without a GPU"):
        gpu.main([f"--out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()
