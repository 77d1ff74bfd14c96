"""`make gpu`, with small steps in place of the real ones."""

import json
import re
import tarfile

import pytest
import torch

from bugbook.catalog import discovery
from bugbook.core.errors import UsageError
from tools.common import ROOT, python
from tools.gpu import __main__ as gpu
from tools.gpu import steps
from tools.gpu.progress import ARCHIVE
from tools.gpu.steps import Step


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
        step("bench", "print('| a table |\\nof results')", prints_table=True),
        step("refresh-a", f"open({str(product)!r}, 'w').write('cells')", notebook=product),
    ]
    monkeypatch.setattr(steps, "every_step", lambda: toys)
    monkeypatch.setattr(gpu.probe, "describe", lambda device, env: "a toy")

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


def test_a_file_of_the_users_is_refused_before_any_step(make_gpu, tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/summary.md").write_text("mine")
    with pytest.raises(UsageError, match=r"summary\.md is not bugbook's"):
        make_gpu()
    assert (path.read_text(), (tmp_path / "trail").read_text()) == ("mine", "")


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


def test_it_resumes_from_a_released_steps_json(make_gpu, tmp_path):
    setting = f"a toy, code: {steps.code_digest()}"
    bench = {"passed": True, "seconds": 1.5, "words": "| an old table |", "setting": setting}
    (tmp_path / "out").mkdir()
    path = tmp_path / "out/steps.json"
    path.write_text(json.dumps({"format": 1, "steps": {"bench": bench}}))
    assert make_gpu()[1] == ["test-fails", "test-crashes", "refresh-a"]
    assert json.loads(path.read_text())["steps"]["bench"] == bench
    assert "| an old table |" in (tmp_path / "out/summary.md").read_text()


def test_steps_run_in_the_order_typed(make_gpu):
    assert make_gpu("refresh-a", "bench", "refresh") == (0, ["refresh-a", "bench"])


def test_the_deadline_leaves_a_whole_archive_and_blames_no_step(make_gpu, monkeypatch, tmp_path):
    hangs = Step("hangs", ("-c", "print('so far'); import time; time.sleep(300)"))
    toys = [hangs, *steps.every_step()]
    monkeypatch.setattr(steps, "every_step", lambda: toys)
    monkeypatch.setattr(gpu, "PACKING_SECONDS", 0)
    assert make_gpu("--minutes=0.03") == (0, [])
    with tarfile.open(tmp_path / "out" / ARCHIVE) as archive:
        assert b"Steps: 5 not run" in archive.extractfile("bugbook-gpu/summary.md").read()
        assert b"so far" in archive.extractfile("bugbook-gpu/logs/hangs.txt").read()


def test_a_step_that_the_card_cannot_do_is_called_skipped(make_gpu, monkeypatch, capsys):
    old_card = Step("bench", ("-c", "print('Skipped on a T4')"), prints_table=True)
    monkeypatch.setattr(steps, "every_step", lambda: [old_card])
    assert make_gpu()[0] == 0
    assert "Steps: 1 skipped" in capsys.readouterr().out


def test_the_benchmark_comes_first_then_the_kernels_tests_and_their_notebooks():
    names = [step.name for step in steps.every_step() if step.by_default]
    kernels = [
        bug.id for bug in discovery.built_in().all_bugs() if (bug.folder / "kernel.py").exists()
    ]
    assert names[:5] == [f"bench-{name}" for name in kernels]
    first = names.index(f"refresh-{kernels[0]}")
    assert {"test-rsub", "test-heaviside", "test-mean", "test-permute", "test-lu_factor"} <= set(
        names[5:first]
    )
    assert names[first : first + 5] == [f"refresh-{name}" for name in kernels]
    assert "refresh-adam_peak_memory" in names
    assert "refresh-dataloader_worker_copies" not in names
    assert not any(name.startswith("nbval") for name in names)  # or a notebook would run twice


@pytest.mark.slow
def test_every_file_in_which_pytest_finds_a_gpu_test_is_a_step(monkeypatch):
    monkeypatch.chdir(ROOT)
    collected = python("-m", "pytest", "tests", "-m", "gpu", "--collect-only", "-q").stdout
    files = set(re.findall(r"^(\S+)::", collected, re.MULTILINE))
    run = {step.arguments[-1] for step in steps.every_step() if step.by_default}
    assert "tests/bugs/test_rsub.py" in files
    left_out = {file for file in files if str(ROOT / file) not in run}
    assert left_out == {"tests/notebook/test_notebooks_on_dry_gpus.py"}  # `refresh` does its work


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_refuses(tmp_path):
    with pytest.raises(UsageError, match="To rehearse"):
        gpu.main([f"--out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()
