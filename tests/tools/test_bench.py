"""`make bench`."""

import dataclasses

import pytest
import torch
from support import DEVICE, needs_gpus

from tools import bench, benchmark


@pytest.mark.parametrize("case", bench.cases(), ids=lambda case: case.name)
def test_a_benchmark_refuses_to_time_a_wrong_result(case):
    def halved(x):
        return case.ours(x / 2 - 0.25)

    with pytest.raises(AssertionError):
        benchmark.measure(dataclasses.replace(case, ours=halved), DEVICE, shrink=2**13)


def test_without_a_gpu_the_table_says_so_and_judges_no_target(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert bench.main(cpu_shrink=2**13) == 0
    printed = capsys.readouterr().out
    assert "No GPU" in printed
    assert all(case.name in printed for case in bench.cases())
    assert "met" not in printed
    assert "MISSED" not in printed


def test_a_wrong_kernel_costs_the_benchmark_only_its_own_row(monkeypatch, capsys):
    first, second, *_ = bench.cases()
    wrong = dataclasses.replace(first, ours=lambda x: first.ours(x / 2 - 0.25))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(bench, "cases", lambda ids: [wrong, second])
    assert bench.main(cpu_shrink=2**13) == 1
    *_, failed, measured = capsys.readouterr().out.splitlines()
    assert "FAILED: AssertionError" in failed
    assert second.name in measured
    assert "FAILED" not in measured


@needs_gpus()
@pytest.mark.parametrize("case", bench.cases(), ids=lambda case: case.name)
def test_a_kernel_allocates_its_outputs_and_at_most_a_mebibyte(kernels, case):
    assert benchmark.scratch_bytes(case, DEVICE, shrink=16) <= 2**20
    assert kernels
