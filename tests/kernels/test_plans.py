"""A launch that is repeated from its plan must be the one that Triton would have made."""

import gc
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from support import DEVICE

from bugbook import drygpu
from bugbook.bugs.mean_split_reduction.fix import mean
from bugbook.bugs.rsub_wrong_device.fix import rsub
from bugbook.core.errors import UsageError
from bugbook.kernels import route
from tools import bench

pytest.importorskip("triton", reason="Triton is not installed; it comes with torch's CUDA builds")
_OBSTACLE = drygpu.obstacle() or (not route._has_python_header() and "Triton needs Python.h")
needs_dry_gpus = pytest.mark.skipif(bool(_OBSTACLE), reason=str(_OBSTACLE))


@pytest.fixture(scope="module")
def launches():
    finished = subprocess.run(
        [sys.executable, Path(__file__).with_name("repeat_launches.py")],
        env=os.environ
        | drygpu.environment(2, values=False)
        | {"BUGBOOK_TRITON": "1", "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def ours(pairs, field):
    return [pair["ours"][field] for pair in pairs]


@needs_dry_gpus
@pytest.mark.skipif(os.getenv("BUGBOOK_DRY_CAPABILITY") == "75", reason="they act as a T4 here")
class TestOnDryGpus:
    def test_every_launch_is_tritons_own_on_its_tensors_device(self, launches):
        for name, pairs in launches.items():
            assert len(pairs) >= 5, name
            for pair in pairs:
                assert pair["ours"] == pair["tritons"], name
                assert pair["ours"]["tensors_on"] == [pair["ours"]["device"]], name

    def test_only_a_new_kind_of_call_goes_through_tritons_dispatch(self, launches):
        for name in launches.keys() - {"scalars"}:
            is_new = name in ("first", "misaligned", "float64", "second GPU")
            assert {pair["dispatched"] for pair in launches[name]} == {is_new}, name

    @pytest.mark.parametrize("name", ["misaligned", "float64", "second GPU"])
    def test_these_need_kernels_of_their_own(self, launches, name):
        assert not set(ours(launches[name], "kernel")) & set(ours(launches["first"], "kernel"))

    def test_a_changed_scalar_reaches_the_same_kernel(self, launches):
        pairs = launches["scalars"]
        assert [pair["dispatched"] for pair in pairs] == [True] * 2 + [False] * 8
        subtractions, steps = ours(pairs[::2], "arguments"), ours(pairs[1::2], "arguments")
        for place, calls in ((4, subtractions), (9, subtractions), (7, steps)):
            assert [arguments[place] for arguments in calls] == [1, 16, 0, -3, 2**40]

    def test_the_stream_and_the_device_are_those_of_each_call(self, launches):
        assert all(ours(launches["stream"], "stream"))
        assert not any(ours(launches["hook"], "stream"))
        assert ours(launches["thread"], "device") == [1] * 5

    def test_a_profilers_hook_hears_of_each_launch(self, launches):
        assert [pair["hooks"] for pair in launches["hook"]] == [1] * 5

    def test_the_benchmark_names_its_evidence_and_judges_each_fix(self, monkeypatch, capsys):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("TRITON_INTERPRET", "0")
        assert bench.overhead(turns=1) == 0
        printed = capsys.readouterr().out
        assert "Evidence: dry-gpu. This is the host's time" in printed
        assert printed.count(", met |") + printed.count(", MISSED |") == 5


def test_the_benchmark_says_why_it_cannot_run(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(UsageError, match="there is no GPU, and dry GPUs need Linux"):
        bench.overhead()


def test_one_shape_in_several_layouts_keeps_its_values(kernels):
    storage = torch.randn(40, device=DEVICE)
    for strides, offset in [((4, 1), 0), ((1, 4), 0), ((4, 1), 1), ((8, 2), 0), ((0, 1), 3)] * 2:
        x = storage.as_strided((4, 4), strides, offset)
        torch.testing.assert_close(rsub(x, offset, alpha=offset + 1), offset - (offset + 1) * x)
        torch.testing.assert_close(mean(x, 0), x.mean(0))
        torch.testing.assert_close(mean(x, 0, keepdim=True), x.mean(0, keepdim=True))
    assert len(kernels) == 30


def test_a_plan_keeps_no_tensor_alive(kernels):
    x = torch.ones(11, device=DEVICE)
    references = [weakref.ref(t) for t in (x, rsub(x, 1), mean(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_the_number_of_plans_is_bounded():
    from bugbook.bugs.mean_split_reduction.kernel import _plan
    from bugbook.kernels.plans import MAX_PLANS

    for size in range(1, MAX_PLANS + 10):
        _plan((size,), (1,), torch.float32, (0,), False)
    assert _plan.cache_info().currsize == MAX_PLANS
