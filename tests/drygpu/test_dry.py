"""Dry GPUs under the installed torch."""

# ruff: noqa: E501 (golden outputs)

import os
import re
import subprocess
import sys

import pytest
from expecttest import assert_expected_inline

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
    assert (outcome.verdict, outcome.reason) == (Verdict.CANNOT_RUN, Reason.DRY_NOT_KEPT)
    assert sum("reduce_kernel" in event.detail for event in outcome.events) == 2


LOSS = "x = torch.randn(4, 4, device='cuda')\nloss = (x @ x).sum().item()\nprint(loss)\n"


@pytest.mark.parametrize(
    ("body", "verdict", "why"),
    [
        (LOSS + "x + torch.ones(4)", "reproduced", "RuntimeError"),
        ("assert torch.tensor([1]).cuda().neg().item() == 1", "reproduced", "AssertionError"),
        ("assert torch.randn(2, device='cuda').exp().is_cuda  # time.time()", "absent", ""),
        (
            "from torch.testing import assert_close as same\n"
            "same(torch.ones(2).cuda().cumsum(0).cpu(), torch.ones(2).cumsum(0))",
            "cannot-run",
            "dry_checks_values",
        ),
        # The same zeros: a copy is carried out as on a GPU, and a kernel is not.
        ("assert torch.tensor([0, 0]).cuda().tolist() == [0, 0]", "absent", ""),
        (
            "assert torch.ones(2).cuda().mul(0).tolist() == [0, 0]",
            "cannot-run",
            "dry_checks_values",
        ),
        (LOSS + "assert loss == loss", "cannot-run", "dry_checks_values"),
        (LOSS + "if loss < 1e9:\n    raise ValueError", "cannot-run", "dry_inexact"),
        (
            f"import time\nstart = time.time()\n{LOSS}assert time.time() < start",
            "cannot-run",
            "dry_timing",
        ),
        (
            "torch.ones(2, device='cuda')[torch.tensor([5], device='cuda')]",
            "cannot-run",
            "dry_cpu_failed",
        ),
        (
            "try:\n    with torch.cuda.graph(torch.cuda.CUDAGraph()):\n        pass\n"
            "except RuntimeError:\n    raise AssertionError",
            "cannot-run",
            "dry_lacks",
        ),
    ],
)
def test_a_verdict_does_not_rest_on_what_the_cpu_computed(body, verdict, why):
    outcome = run(body)
    assert (outcome.verdict, outcome.reason or outcome.error) == (verdict, why), outcome.detail
    assert "operators.py" not in outcome.stderr  # a GPU's traceback has no frames of ours


def test_compiling_a_kernel_withdraws_no_verdict():
    outcome = run(
        "from torch.cuda._utils import _nvrtc_compile\n"
        "torch.cuda.init()\n"
        "assert _nvrtc_compile('extern \"C\" __global__ void f() {}', 'f')"
    )
    assert (outcome.verdict, outcome.reason) == (Verdict.ABSENT, None), outcome.detail


def bugbook_dry(*arguments, **options):
    command = [sys.executable, "-m", "bugbook", "dry", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def closing_lines(ran):
    """Without what differs between releases: small sizes, and the end of a kernel's name."""
    text = "\n".join(line for line in ran.stderr.splitlines() if line.startswith("bugbook: "))
    text = re.sub(r"\.\d+(?= GiB (allocated|reserved))|(?<=mine)\w+", "", text)
    return re.sub(r"[\d.]+ MiB", "N MiB", text)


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
    environment = os.environ | {"BUGBOOK_DRY_VALUES_GB": "0.5", "USE_PYTORCH_KERNEL_CACHE": "0"}
    ran = bugbook_dry(*flags, sys.executable, "-c", PAST_THE_LIMITS, input="typed", env=environment)
    assert ran.returncode == 7, ran.stderr
    product, huge = ran.stdout.splitlines()
    assert product == "[[2.0, 2.0], [2.0, 2.0]] typed"
    assert "no values" in huge
    assert_expected_inline(
        closing_lines(ran),
        """\
bugbook: no CUDA kernel ran, and any values came from the CPU (evidence: dry-gpu).
bugbook: dry GPUs lack a profiler of kernels, so only the CPU was profiled.
bugbook: dry GPUs lack the custom kernel mine.
bugbook: cuda:0 had reached 64 GiB allocated, 64 GiB reserved. This peak is partial, because the command failed.
bugbook: cuda:1 had reached N MiB allocated, N MiB reserved. This peak is partial, because the command failed.
bugbook: cuda:2 was not used.
bugbook: a real card needs more on top: the CUDA context (0.3 to 1 GiB for each process), and any workspaces of cuDNN and NCCL. Give --gpu-memory the card's size less those.""",
    )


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
    # The weights take 1 GiB, as do their gradients, each of Adam's two states and its temporaries.
    assert_expected_inline(
        closing_lines(ran),
        """\
bugbook: this number comes from tensors too large to compute on a dry GPU, so it and any others read as NaN. BUGBOOK_DRY_VALUES_GB raises the limit.
bugbook: no CUDA kernel ran, and any values came from the CPU (evidence: dry-gpu).
bugbook: some numbers read as NaN. If the program branched on one, its peak may differ.
bugbook: GradScaler could not look for overflows, so it took every step.
bugbook: cuda:0 peaked at 5 GiB allocated, 5 GiB reserved.
bugbook: a real card needs more on top: the CUDA context (0.3 to 1 GiB for each process), and any workspaces of cuDNN and NCCL. Give --gpu-memory the card's size less those.""",
    )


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


def test_python_exits_only_once_autograds_gpu_threads_are_idle():
    """Or one that is still freeing Python's objects aborts it, which would count as a crash."""
    outcome = run(
        "import hashlib, os, pathlib, threading\n"
        "torch.ones(1, device='cuda')\n"
        "named = threading.Event()\n"
        "def linger():\n"
        "    pathlib.Path('/proc/thread-self/comm').write_text('pt_autograd_9')\n"
        "    named.set()\n"
        "    hashlib.pbkdf2_hmac('sha256', b'', b'', 500_000)  # runs without the GIL\n"
        "    os.write(1, b'finished')\n"
        "threading.Thread(target=linger, daemon=True).start()\n"
        "assert named.wait()"
    )
    assert outcome.stdout == "finished"
