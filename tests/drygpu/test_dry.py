"""Dry GPUs under the installed torch."""

import os
import subprocess
import sys

import pytest

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.catalog.records import Repro, Symptom
from bugbook.verdict.outcome import Evidence, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle())),
]


def run(body, gpus=2):
    return Runner(dry_gpus=gpus).run(Repro(f"import torch\n{body}"))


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


def test_a_check_past_the_budget_is_not_blamed_and_shows_its_launches(monkeypatch):
    monkeypatch.setenv("BUGBOOK_DRY_VALUES_GB", "1")
    (bug,) = (bug for bug in discovery.built_in().all_bugs() if bug.id == "mean_split_reduction")
    outcome = Runner(dry_gpus=1).run(Repro(bug.repro.read_text(), bug.signature))
    assert (outcome.verdict, outcome.symptom) == (Verdict.CANNOT_RUN, None)
    assert "values dry GPUs did not keep" in outcome.detail
    assert sum("reduce_kernel" in event.detail for event in outcome.events) == 2


LOSS = "x = torch.randn(4, 4, device='cuda')\nloss = (x @ x).sum().item()\nprint(loss)\n"


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        (LOSS + "x + torch.ones(4)", "reproduced", "same device"),
        ("assert torch.tensor([1]).cuda().neg().item() == 1", "reproduced", "AssertionError"),
        ("assert torch.randn(2, device='cuda').exp().is_cuda  # time.time()", "absent", ""),
        (
            "from torch.testing import assert_close as same\n"
            "same(torch.ones(2).cuda().cumsum(0).cpu(), torch.ones(2).cumsum(0))",
            "cannot-run",
            "but the CPU computed them",
        ),
        (LOSS + "assert loss == loss", "cannot-run", "but the CPU computed them"),
        (LOSS + "if loss < 1e9:\n    raise ValueError", "cannot-run", "rounding or on random"),
        (
            f"import time\nstart = time.time()\n{LOSS}assert time.time() < start",
            "cannot-run",
            "may rest on timing",
        ),
        (
            "torch.ones(2, device='cuda')[torch.tensor([5], device='cuda')]",
            "cannot-run",
            "a CPU kernel failed",
        ),
        (
            "try:\n    with torch.cuda.graph(torch.cuda.CUDAGraph()):\n        pass\n"
            "except RuntimeError:\n    raise AssertionError",
            "cannot-run",
            "lack CUDA graphs",
        ),
    ],
)
def test_a_verdict_does_not_rest_on_what_the_cpu_computed(body, verdict, words):
    outcome = run(body)
    assert (outcome.verdict, words in outcome.detail) == (verdict, True), outcome.detail
    assert "operators.py" not in outcome.stderr  # a GPU's traceback has no frames of ours


def bugbook_dry(*arguments, **options):
    command = [sys.executable, "-m", "bugbook", "dry", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


PAST_THE_LIMITS = """
import ctypes, resource, sys, pytest, torch

print((torch.ones(2, 2, device="cuda:1") @ torch.ones(2, 2, device="cuda:1")).tolist(), input())
huge = torch.ones(2**33, device="cuda") + 1
print(huge)
images = huge.view(-1, 1, 64, 64)[: 2**16].requires_grad_()
torch.conv2d(images, torch.ones(1, 1, 3, 3, device="cuda")).sum().backward()
assert images.grad.shape == images.shape
with pytest.raises(RuntimeError, match="values"):
    huge.argmax().item()
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 4 * 2**20  # KiB
with torch.profiler.profile() as profile:
    torch.ones(2, 2, device="cuda").mm(torch.ones(2, 2, device="cuda"))
assert [event.name for event in profile.events()].count("aten::mm") == 1
assert not any(event.device_time for event in profile.events())
with pytest.raises(torch.OutOfMemoryError):
    torch.empty(40 * 2**30, dtype=torch.uint8, device="cuda")
kernel = torch.cuda.jiterator._create_jit_fn("template <typename T> T mine(T x) { return x; }")
with pytest.raises(RuntimeError, match="custom kernel.*mine"):
    kernel(torch.ones(1, device="cuda"))
sys.exit(7)
"""


def test_a_command_keeps_its_streams_and_status_and_is_given_no_made_up_value():
    flags = ["--gpus", "3", "--gpu-memory", "70", "--"]
    environment = os.environ | {"BUGBOOK_DRY_VALUES_GB": "0.5"}
    ran = bugbook_dry(*flags, sys.executable, "-c", PAST_THE_LIMITS, input="typed", env=environment)
    assert ran.returncode == 7, ran.stderr
    product, huge = ran.stdout.splitlines()
    assert product == "[[2.0, 2.0], [2.0, 2.0]] typed"
    assert "no values" in huge
    for words in (
        "came from the CPU",
        "reached 64 GiB allocated",
        "partial",
        "cuda:2 was not used",
    ):
        assert words in ran.stderr


TRAINING = """
import resource, pytest, torch

model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, device="cuda") for _ in range(4)))
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
for _ in range(2):
    mask = torch.ones(4, 512, dtype=torch.long).cuda()
    assert mask.all() and mask.sum().item() == 2048
    loss = model(torch.randn(64, 8192).cuda()).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(loss.item(), f"{loss:.3f}", loss.detach().cpu().tolist())
with pytest.raises(RuntimeError, match="values"):
    bool(loss < 1)
assert len(optimizer.state) == 8
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * 2**20  # KiB
print(torch.cuda.memory_stats()["max_split_size"] // 2**20)
"""


def test_a_training_loop_runs_unedited_with_nan_for_its_loss_and_the_users_allocator():
    variables = {"BUGBOOK_DRY_VALUES_GB": "0", "PYTORCH_ALLOC_CONF": "max_split_size_mb:128"}
    ran = bugbook_dry("--", sys.executable, "-c", TRAINING, env=os.environ | variables)
    assert (ran.returncode, ran.stdout.split()) == (0, [*["nan"] * 6, "128"]), ran.stderr
    assert ran.stderr.count("BUGBOOK_DRY_VALUES_GB raises") == 1
    # The weights take 1 GiB, as do their gradients, each of Adam's two states and its temporaries.
    for words in ("cuda:0 peaked at 5.0", "took every step", "the CUDA context"):
        assert words in ran.stderr


def test_no_verdict_rests_on_a_nan(monkeypatch):
    monkeypatch.setenv("BUGBOOK_DRY_NAN", "1")
    monkeypatch.setenv("BUGBOOK_DRY_VALUES_GB", "0")
    outcome = run("loss = torch.ones(2**26, device='cuda').sum().item()\nassert loss == loss")
    assert (outcome.verdict, outcome.reason) == (Verdict.CANNOT_RUN, Reason.DRY_NOT_KEPT)


@pytest.mark.parametrize("name", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_an_allocator_that_dry_gpus_lack_is_refused_by_name(name, setting):
    variables = os.environ | {name: f"max_split_size_mb:128,{setting}"}
    ran = bugbook_dry("--", sys.executable, "-c", "print('ran')", env=variables)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"{setting}, which {name} has" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a command"),
        (["--", "train.py"], "Did you mean: python train.py"),
        (["--gpus", "17", "--", "true"], "from 1 to 16"),
        (["--gpu-memory", "nan", "--", "true"], "GiB"),
        (["--gpu-memory", "8000000000", "--", "true"], "is in GiB"),
    ],
)
def test_bad_usage_is_named(arguments, words):
    ran = bugbook_dry(*arguments)
    assert (ran.returncode, words in ran.stderr) == (2, True), ran.stderr
