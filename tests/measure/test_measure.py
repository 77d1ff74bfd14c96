import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE, needs_gpus, shapes, tensors

from bugbook.kernels.layout import coalesce
from bugbook.measure import units
from bugbook.measure.growth import exponent
from bugbook.measure.machine import Machine
from bugbook.measure.memory import held_by_step, peak_bytes, timeline
from bugbook.measure.placement import WrongDevice
from bugbook.measure.sweep import sizes_up_to, sweep
from bugbook.measure.timing import time_steps

CPU = torch.device("cpu")


def test_the_peak_counts_temporaries_and_not_the_input():
    x = torch.ones(2**16, device=DEVICE)
    assert peak_bytes(lambda: x.view(-1), DEVICE) == 0
    assert peak_bytes(x.neg, DEVICE) == x.nbytes
    assert peak_bytes(lambda: x.neg().neg().neg(), DEVICE) == 2 * x.nbytes


def test_a_timeline_has_every_allocation_and_release():
    x = torch.ones(2**16, device=DEVICE)
    steps = timeline(lambda: x.neg().neg(), DEVICE)
    assert [held // x.nbytes for held in steps] == [0, 1, 2, 1, 0]


def test_memory_by_step_tells_a_leak_from_a_temporary():
    x, kept = torch.ones(2**16, device=DEVICE), []
    assert held_by_step(x.neg, 3, DEVICE) == [0] * 4
    leaked = held_by_step(lambda: kept.append(x.neg().neg()), 3, DEVICE)
    assert leaked == [0, x.nbytes, 2 * x.nbytes, 3 * x.nbytes]


def test_an_input_need_not_be_a_tensor_and_numpy_can_be_counted():
    def rows(count):
        return [np.ones(2**10)] * count

    for counted, expected in ((False, 0), (True, 2**20)):
        options = {"counted": True, "python_memory": counted}
        curves = sweep({"stack": np.stack}, rows, [128], 3, CPU, **options)
        assert curves["stack"][0].size == 128
        assert curves["stack"][0].peak_bytes == pytest.approx(expected, rel=0.05)


def test_each_step_is_timed_once():
    calls = []
    assert len(time_steps(lambda: calls.append(1), 4, CPU)) == len(calls) == 4


@pytest.mark.parametrize("power", [0, 1, 2])
def test_the_growth_exponent_looks_past_a_fixed_cost(power):
    sizes = [4**n for n in range(8)]
    assert exponent(sizes, [9 + size**power for size in sizes]) == pytest.approx(power, abs=0.01)
    assert exponent(sizes, [0] * 8) == 0


def test_a_sweep_records_the_size_that_was_really_made():
    curves = sweep({"neg": torch.neg}, lambda size: torch.ones(size // 4), [10, 4096], 3, CPU)
    assert [(p.input_bytes, len(p.seconds), p.peak_bytes) for p in curves["neg"]] == [
        (8, 3, 8),
        (4096, 3, 4096),
    ]


def stepping(size, device):
    weight = torch.ones(size // 4, device=device, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    return torch.optim.Adam([weight])


# How to make an input on a device, and the work to do on it.
WORK = {
    "a tensor": (lambda size, device: torch.ones(size // 4, device=device), torch.neg),
    "a view": (lambda size, device: torch.ones(size // 4, device=device), lambda x: x[1:]),
    "an optimizer": (stepping, lambda optimizer: optimizer.step()),
    "a module": (
        lambda size, device: torch.nn.PReLU(size // 4, device=device),
        lambda module: module.weight * 2,
    ),
    "a closure": (
        lambda size, device: lambda: torch.ones(size // 4, device=device),
        lambda make: make(),
    ),
}


@needs_gpus()
@pytest.mark.parametrize("kind", WORK)
def test_work_is_measured_on_its_own_device_or_not_at_all(kind):
    make, work = WORK[kind]

    def peak(on, measured):
        curves = sweep({kind: work}, lambda size: make(size, on), [2**20], 3, measured)
        return curves[kind][0].peak_bytes

    for device, other in ((DEVICE, CPU), (CPU, DEVICE)):
        assert (peak(device, device) >= 2**20) is (kind != "a view")
        with pytest.raises(WrongDevice, match=f"ran on {device}, but {other} is being measured"):
            peak(device, other)


@needs_gpus(2)
def test_work_on_another_gpu_is_not_measured():
    make, work = WORK["a closure"]
    with pytest.raises(WrongDevice, match="ran on cuda:1"):
        sweep({"ones": work}, lambda size: make(size, "cuda:1"), [2**20], 3, DEVICE)


@needs_gpus()
def test_a_timeline_of_work_elsewhere_is_refused():
    with pytest.raises(WrongDevice):
        timeline(torch.ones(2**16).neg, DEVICE)
    with pytest.raises(WrongDevice):
        held_by_step(torch.ones(2**16, device=DEVICE).neg, 2, CPU)


def test_the_work_is_sized_to_the_free_memory(monkeypatch):
    monkeypatch.setattr(Machine, "free_bytes", lambda machine: 80 * 2**20)
    assert sizes_up_to(Machine.choose("cpu").largest_input(0))[-1] == 10 * 2**20


def test_units():
    assert list(map(units.size, (0, 1000, 2**20, 7.5e9))) == [
        "0 B",
        "0.977 KiB",
        "1 MiB",
        "6.98 GiB",
    ]
    assert list(map(units.duration, (2e-7, 0.0009999, 12))) == ["200 ns", "1 ms", "12 s"]


@given(st.data())
def test_coalescing_keeps_every_pair_of_addresses(data):
    shape = data.draw(shapes().filter(all))
    pair = [data.draw(tensors(shape, torch.int8)).stride() for _ in range(2)]

    def addresses(sizes, *strides):
        ramp = torch.arange(10**5)
        views = (ramp.as_strided(sizes, steps).flatten().tolist() for steps in strides)
        return sorted(zip(*views, strict=True))

    assert addresses(*coalesce(shape, *pair)) == addresses(shape, *pair)
