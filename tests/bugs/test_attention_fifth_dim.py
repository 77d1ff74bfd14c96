import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEVICE
from torch.nn.attention import SDPBackend, sdpa_kernel

from bugbook.bugs.attention_fifth_dim import fix
from bugbook.bugs.attention_fifth_dim.fix import scaled_dot_product_attention as attend
from bugbook.measure.memory import peak_bytes, without_values


def randn(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def assert_same_in_both_passes(*tensors, **options):
    inputs = [x for x in tensors if x is not None and x.requires_grad]
    with sdpa_kernel(SDPBackend.MATH):
        expected = F.scaled_dot_product_attention(*tensors, **options)
    actual, weights = attend(*tensors, **options), torch.randn_like(expected)
    assert actual.is_contiguous()
    ours, theirs = ((y, torch.autograd.grad(y, inputs, weights)) for y in (actual, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@settings(max_examples=100)
@given(st.data())
def test_it_is_torchs_result_in_both_passes(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    def broadcast(shape):
        return [pick(size, size, 1) for size in shape[pick(0, 0, *range(len(shape) + 1)) :]]

    torch.manual_seed(0)
    batch, grouped = data.draw(st.lists(st.sampled_from([2, 3, 1]), max_size=4)), pick(False, True)
    heads = [[6], [pick(2, 3, 1, 6)], [pick(2, 3, 1, 6)]] if grouped else [[]] * 3
    query, key, value = (
        randn(*broadcast(batch), *own, *matrix)
        for own, matrix in zip(heads, [(3, 8), (5, 8), (5, pick(8, 8, 4))], strict=True)
    )
    leading = query.shape[: -2 - grouped], key.shape[: -2 - grouped]
    scores = (*torch.broadcast_shapes(*leading), *heads[0], 3, 5)
    mask, kind = None, pick("bool", "float", "learned", "causal", "none")
    if kind not in ("causal", "none"):
        mask = randn(*broadcast(scores[:-1]), pick(5, 5, 1))
        mask = {"bool": mask > -1, "float": mask.detach(), "learned": mask}[kind]
        mask = pick(mask, mask.expand(scores))
    options = {"is_causal": kind == "causal", "enable_gqa": grouped, "scale": pick(None, 0.5)}
    assert_same_in_both_passes(query, key, value, mask, **options)


@pytest.mark.parametrize("leading", [(), (4,), (3, 1), (2, 1, 1), (2, 1, 4), (1, 3, 1)])
@pytest.mark.parametrize("grouped", [False, True])
def test_memory_is_linear_but_for_one_float_copy_of_the_mask(leading, grouped):
    def peak(length):
        query, key = randn(2, 3, 4, length, 8), randn(3, 2 if grouped else 1, 8, length).mT
        own = torch.ones(*leading, length, length, dtype=torch.bool, device=DEVICE)
        mask = own.expand(2, 3, 4, -1, -1)

        def both_passes():
            output = attend(query, key, key, mask, enable_gqa=grouped)
            torch.autograd.grad(output.sum(), (query, key))

        both_passes()  # a first call may allocate a library's workspace
        return peak_bytes(both_passes, DEVICE) - 4 * own.numel()

    with without_values():
        assert peak(1024) < 2.2 * peak(512)


def test_a_large_batch_is_launched_in_parts(monkeypatch):
    with torch.no_grad(), without_values():
        for shape in ((257, 256, 2), (1, 1, 65_537)):
            x = randn(*shape, 1, 8)
            assert attend(x, x, x).shape == x.shape
    monkeypatch.setattr(fix, "_GRID", 2)
    assert_same_in_both_passes(*(randn(2, 3, 5, 4, 8) for _ in "qkv"), randn(5, 4, 4) > -1)


def test_dropout_and_empty_inputs():
    x, empty = randn(2, 2, 2, 16, 8), randn(2, 0, 2, 16, 8)
    assert not torch.allclose(attend(x, x, x, dropout_p=0.5), attend(x, x, x), atol=1e-2)
    assert attend(empty, empty, empty).shape == empty.shape


@pytest.mark.parametrize(
    ("key", "value", "mask", "grouped"),
    [
        ((2, 3, 5, 8), (2, 3, 5, 8), None, False),
        ((2, 3, 5, 8), (2, 3, 5, 8), None, True),
        ((2, 4, 5, 7), (2, 4, 5, 7), None, False),
        ((2, 4, 5, 8), (2, 4, 6, 8), None, False),
        ((8,), (8,), None, False),
        ((2, 4, 5, 8), (2, 4, 5, 8), (5, 4), False),
        ((2, 4, 5, 8), (2, 4, 5, 8), (3, 2, 4, 5, 5), False),
        ((2, 2, 5, 8), (2, 2, 5, 8), (2, 5, 5), True),
    ],
)
def test_it_refuses_what_torch_refuses(key, value, mask, grouped):
    arguments = randn(1, 2, 4, 5, 8), randn(*key), randn(*value), mask and randn(*mask) > 0
    for function in (F.scaled_dot_product_attention, attend):
        with pytest.raises(RuntimeError):
            function(*arguments, enable_gqa=grouped)
