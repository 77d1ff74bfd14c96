import pytest
import torch
from hypothesis import given
from support import (
    DEVICE,
    FLOATS,
    INTEGERS,
    OperatorLog,
    assert_like,
    broadcast_pairs,
    needs_gpus,
    opinfo_samples,
)

from bugbook.bugs.heaviside_cpu_scalar import faulty
from bugbook.bugs.heaviside_cpu_scalar.fix import heaviside
from bugbook.bugs.heaviside_cpu_scalar.launcher import launch

DTYPES = [*FLOATS, *INTEGERS, torch.bool]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_opinfo_samples(either_path, dtype):
    for sample in opinfo_samples("heaviside", dtype):
        assert_like(heaviside, torch.heaviside, sample.input, *sample.args, tolerance=0)


@given(pair=broadcast_pairs(DTYPES, same_dtype=True))
def test_any_two_tensors(either_path, pair):
    assert_like(heaviside, torch.heaviside, *pair, tolerance=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("value", [0, 1, -1, 0.1, 2**62 + 1])
def test_a_scalar_passed_by_value_loses_nothing(either_path, dtype, value):
    x = torch.tensor([-2, 0, 3], device=DEVICE).to(dtype)
    scalar = torch.tensor(value, dtype=torch.float64 if value == 0.1 else None).to(dtype)
    assert torch.equal(launch(x, scalar.item(), dtype, DEVICE), torch.heaviside(x, scalar))
    assert torch.equal(launch(scalar.item(), x, dtype, DEVICE), torch.heaviside(scalar, x))


@pytest.mark.parametrize(
    "values",
    [0.5, torch.ones(2), torch.ones(3).double(), torch.ones(3).cfloat()],
    ids=["a number", "another size", "another dtype", "complex"],
)
def test_errors(either_path, values):
    values = values.to(DEVICE) if isinstance(values, torch.Tensor) else values
    with pytest.raises((RuntimeError, TypeError)):
        heaviside(torch.ones(3, device=DEVICE), values)
    assert_like(heaviside, torch.heaviside, torch.ones(3, device=DEVICE), values)


@pytest.mark.parametrize("flip", [1, -1])
def test_a_cpu_scalar_is_taken_and_a_cpu_vector_is_refused(flip):
    x = torch.ones(3, device="meta")
    assert heaviside(*(x, torch.tensor(0.5))[::flip]).is_meta
    with pytest.raises(AssertionError, match="is on cpu"):
        faulty.heaviside(*(x, torch.tensor(0.5))[::flip])
    with pytest.raises(RuntimeError, match="same device"):
        heaviside(*(x, torch.ones(3))[::flip])


def test_backward_raises_as_in_torch(either_path):
    x = torch.ones(3, device=DEVICE, requires_grad=True)
    y = heaviside(x, x)
    with pytest.raises(RuntimeError, match="derivative of heaviside"):
        y.sum().backward()


def test_a_detached_result_works_under_a_transform():
    x, half = torch.tensor([[-2.0, 0.0, 3.0]], device=DEVICE), torch.tensor(0.5, device=DEVICE)
    gradient = torch.func.grad(lambda t: (t * heaviside(t, half).detach()).sum())
    assert torch.vmap(gradient)(x).tolist() == [[0, 0.5, 1]]


def test_never_calls_heaviside(either_path):
    with OperatorLog() as log:
        heaviside(torch.ones(3, device=DEVICE), torch.tensor(0.5))
    assert log.names
    assert "heaviside" not in log.names


def test_the_kernel_covers_several_blocks_and_a_ragged_end(kernels):
    x, half = torch.randn(3 * 1024 + 7, device=DEVICE).round(), torch.tensor(0.5)
    assert torch.equal(heaviside(x, half), torch.heaviside(x, half))
    assert kernels == ["step_kernel"]


@needs_gpus()
def test_a_cpu_scalar_costs_no_copy_and_no_wait(either_path):
    x, half = torch.zeros(3, device=DEVICE), torch.tensor(0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with OperatorLog() as log:
            results = heaviside(x, half), heaviside(half, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not log.names & {"_to_copy", "copy_"}
    assert [y.tolist() for y in results] == [[0.5] * 3, [1] * 3]
