"""The two fixes of matmul, which must both take all that torch.matmul does."""

import itertools
from functools import partial

import pytest
import torch
from support import DEVICE, assert_like

from bugbook.bugs.matmul_broadcast_memory.fix import matmul
from bugbook.bugs.matmul_size_one_dim.fix import matmul as folding_matmul
from bugbook.measure.memory import peak_bytes
from bugbook.measure.operators import products_in

both = pytest.mark.parametrize("ours", [matmul, folding_matmul], ids=["broadcast", "folding"])
BATCHES = [(), (1,), (3,), (2, 1), (2, 3), (2, 1, 1), (0, 1, 1, 1)]


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)


@both
@pytest.mark.parametrize("sizes", [(1, 8, 3), (3, 8, 1), (5, 1, 4), (2, 0, 3), (0, 4, 2)])
def test_values_layouts_and_gradients_are_torchs(ours, sizes):
    rows, inner, columns = sizes
    lefts = [(inner,), *((*batch, rows, inner) for batch in BATCHES)]
    rights = [(inner,), *((*batch, inner, columns) for batch in BATCHES)]
    for left, right, flip in itertools.product(lefts, rights, (False, True)):
        a, b = randn(*left), randn(*right)
        if flip:  # the same values, with the first two dims swapped in memory
            a, b = (
                x.transpose(0, 1).clone(memory_format=torch.contiguous_format).transpose(0, 1)
                if x.ndim > 1
                else x
                for x in (a, b)
            )
        results = [f(a.requires_grad_(), b.requires_grad_()) for f in (ours, torch.matmul)]
        torch.testing.assert_close(*results)
        assert results[0].is_contiguous()
        upstream = randn(*results[1].shape)
        torch.testing.assert_close(*(torch.autograd.grad(y, (a, b), upstream) for y in results))


@both
def test_other_calls_and_bad_input_are_as_in_torch(ours):
    x, weight = randn(4, 3, 1, 5), randn(5, 5)
    for a, b in [
        (x, weight[:1]),
        (x, weight.expand(2, 5, 5)),
        (x, weight.float()),
        (x, weight[0, 0]),
        (x, 2.0),
        (weight.to_sparse(), weight),
        (x.cpu().long(), weight.cpu().long()),
    ]:
        assert_like(ours, torch.matmul, input=a, other=b)


@both
def test_out_and_autocast(ours):
    x, weight = randn(4, 1, 5, dtype=torch.float32), randn(5, 5, dtype=torch.float32)
    out = x.new_empty(0)
    assert ours(x, weight, out=out) is out
    torch.testing.assert_close(out, x @ weight)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert_like(ours, torch.matmul, x, weight)
    for bad in (out.double(), out.clone().requires_grad_()):
        with pytest.raises(RuntimeError):
            ours(x, weight, out=bad)


@both
def test_under_torch_func_and_compile(ours):
    x, weight = randn(1, 4, 5).transpose(0, 1), randn(5, 5)
    for transform in (torch.func.jacrev, torch.func.jacfwd, partial(torch.vmap, in_dims=(1, None))):
        assert_like(transform(ours), transform(torch.matmul), x, weight)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for a, b in ((x, weight), (randn(4, 3, 1, 5), randn(3, 5, 5))):
        assert_like(compiled, torch.matmul, a, b)


@both
def test_a_dim_of_size_one_does_not_lead_to_bmm(ours):
    x, weight = randn(1, 40, 6).transpose(0, 1), randn(6, 5)
    for a, b in ((x, weight), (x[..., :3], weight[:3]), (x, weight[:, 0]), (weight[:, 0], x.mT)):
        assert "bmm" not in [used.name for used in products_in(partial(ours, a, b))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [(4,), (1,), ()])
def test_the_shared_operand_is_not_repeated(batch, dtype):
    vectors, shared = randn(128, 4, 1, 64, dtype=dtype), randn(*batch, 64, 64, dtype=dtype)
    for a, b in ((vectors, shared), (shared, vectors.mT)):
        assert peak_bytes(partial(matmul, a, b), DEVICE) < 16 * vectors.nbytes  # not 64 times
