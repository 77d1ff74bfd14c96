"""Dry GPUs under the installed torch."""

import pytest

from bugbook import catalog
from bugbook.isolate import dry
from bugbook.model import Evidence, Signature, Symptom, Verdict

pytestmark = pytest.mark.skipif(bool(dry.obstacle()), reason=str(dry.obstacle()))


def run(body, gpus=2):
    return dry.run_script_dry(f"import torch\n{body}", Signature(), gpus)


def test_records_each_event_with_its_device_and_keeps_copied_values():
    outcome = run(
        "assert torch.cuda.device_count() == 3\n"
        "gpu = torch.cuda.get_device_properties(2)\n"
        "assert (gpu.name, gpu.major, gpu.multi_processor_count) == ('Dry GPU', 8, 108)\n"
        "torch.ones(1000, device='cuda:1').exp()\n"
        "assert torch.tensor([1, 2]).to('cuda:2').to('cuda:0').tolist() == [1, 2]\n"
        "maps = open('/proc/self/maps').read()\n"
        "assert not any(real in maps for real in ('libcuda.so', 'libnvidia-ml', '/dev/nvidia'))",
        gpus=3,
    )
    assert (outcome.verdict, outcome.evidence) == (Verdict.ABSENT, Evidence.DRY_GPU), outcome.detail
    fill, exp = (event for event in outcome.events if event.kind == "launch")
    assert (fill.device, exp.device) == (1, 1)
    assert "FillFunctor<float>" in fill.detail
    assert "exp_kernel" in exp.detail
    assert fill.grid[0] * fill.block[0] > 0
    assert [e.device for e in outcome.events if e.kind == "allocate"] == [1, 2, 0]
    copies = [(e.detail, e.size) for e in outcome.events if e.kind == "copy"]
    assert copies == [("host to device", 16), ("device to device", 16), ("device to host", 16)]


def test_a_failure_that_needs_no_values_is_reproduced():
    outcome = run("x = torch.ones(3, device='cuda:1')\nassert (x + 1).device.index == 0")
    assert (outcome.verdict, outcome.symptom) == (Verdict.REPRODUCED, Symptom.ASSERTION)


def test_a_launch_that_any_gpu_refuses_is_reproduced():
    outcome = run(
        "import ctypes\n"
        "torch.ones(1, device='cuda')\n"
        "ctypes.CDLL(None).cudaLaunchKernel(None, 0, 0, 0, 0)\n"
        "torch.ones(1, device='cuda')"
    )
    assert outcome.verdict == Verdict.REPRODUCED, outcome.detail
    assert "invalid configuration argument" in outcome.detail


def test_a_correct_value_check_is_not_blamed_and_shows_its_launches():
    (bug,) = (bug for bug in catalog.all_bugs() if bug.id == "mean_split_reduction")
    outcome = dry.run_script_dry(bug.repro.read_text(), bug.signature, 1)
    assert (outcome.verdict, outcome.symptom) == (Verdict.CANNOT_RUN, None)
    assert "run no kernel" in outcome.detail
    assert sum("reduce_kernel" in event.detail for event in outcome.events) == 2


def test_a_missing_library_is_not_blamed_even_when_its_error_is_caught():
    outcome = run(
        "x = torch.ones(4, 4, device='cuda')\n"
        "try:\n    x @ x\nexcept RuntimeError:\n    raise AssertionError('matmul failed')"
    )
    assert outcome.verdict == Verdict.CANNOT_RUN
    assert "lack cuBLAS" in outcome.detail
