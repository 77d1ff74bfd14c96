from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEVICE
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from bugbook.bugs.attention_fifth_dim import fix
from bugbook.bugs.attention_fifth_dim.fix import scaled_dot_product_attention as attend
from bugbook.measure.memory import peak_bytes, without_values

BEFORE_2_5 = torch.__version__ < "2.5"
needs_gqa = pytest.mark.skipif(BEFORE_2_5, reason="enable_gqa needs torch 2.5")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def fallback(*tensors, enable_gqa=False, **options):
    with sdpa_kernel(SDPBackend.MATH):
        grouped = {"enable_gqa": True} if enable_gqa else {}
        return F.scaled_dot_product_attention(*tensors, **options, **grouped)


def randn(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def assert_same_in_both_passes(*tensors, **options):
    inputs = [x for x in tensors if x is not None and x.requires_grad]
    expected = fallback(*tensors, **options)
    actual, weights = attend(*tensors, **options), torch.randn_like(expected)
    assert actual.is_contiguous() or actual.ndim == 4  # which may be torch's own result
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
    batch = data.draw(st.lists(st.sampled_from([2, 3, 1]), max_size=4))
    grouped = pick(False, not BEFORE_2_5)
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
        # Before 2.5 an empty row is NaN, so there are none.
        mask = {"bool": mask > (-9 if BEFORE_2_5 else -1), "float": mask.detach(), "learned": mask}[
            kind
        ]
        mask = pick(mask, mask.expand(scores))
    options = {"is_causal": kind == "causal", "enable_gqa": grouped, "scale": pick(None, 0.5)}
    assert_same_in_both_passes(query, key, value, mask, **options)


@pytest.mark.parametrize("leading", [(), (4,), (3, 1), (2, 1, 1), (2, 1, 4), (1, 3, 1)])
@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=needs_gqa)])
def test_memory_is_linear_but_for_one_float_copy_of_the_mask(leading, grouped):
    def peak(length):
        query, key = randn(2, 3, 4, length, 8), randn(3, 2 if grouped else 1, 8, length).mT
        own = torch.ones(*leading, length, length, dtype=torch.bool, device=DEVICE)
        mask = own.expand(2, 3, 4, -1, -1)

        def both_passes():
            output = attend(query, key, key, mask, enable_gqa=grouped)
            torch.autograd.grad(output.sum(), (query, key))

        both_passes()  # a first call may allocate a library's workspace
        # Before 2.5, torch also made a boolean copy.
        return peak_bytes(both_passes, DEVICE) - (5 if BEFORE_2_5 else 4) * own.numel()

    with without_values():
        assert peak(1024) < 2.2 * peak(512)


def test_a_large_batch_is_launched_in_parts(monkeypatch):
    with torch.no_grad(), without_values():
        for shape in ((257, 256, 2), (1, 1, 65_537)):
            x = randn(*shape, 1, 8)
            assert attend(x, x, x).shape == x.shape
    monkeypatch.setattr(fix, "_GRID", 2)
    assert_same_in_both_passes(*(randn(2, 3, 5, 4, 8) for _ in "qkv"), randn(5, 4, 4) > -2)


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
    if grouped and BEFORE_2_5:
        pytest.skip("enable_gqa needs torch 2.5")
    arguments = randn(1, 2, 4, 5, 8), randn(*key), randn(*value), mask and randn(*mask) > 0
    for function in (fallback, attend):
        with pytest.raises(RuntimeError):
            function(*arguments, enable_gqa=grouped)


@pytest.mark.parametrize("batch", [(2,), (2, 2), (2, 1, 2)])
def test_float64_takes_a_float32_mask(batch):
    x, bias = randn(*batch, 32, 8).double(), randn(32, 32).detach()
    torch.testing.assert_close(attend(x, x, x, bias), fallback(x, x, x, bias.double()))


@pytest.mark.parametrize("low", [-1e4, -1e9, torch.finfo().min])
def test_rows_that_are_masked_with_a_large_number_keep_their_gradients(low):
    mask = torch.zeros(2, 1, 1, 32, 32, device=DEVICE)
    mask[1, ..., 20:] = mask[1, ..., 20:, :] = low
    assert_same_in_both_passes(*(randn(2, 3, 2, 32, 8) for _ in "qkv"), mask)


def test_keys_that_are_masked_with_a_large_number_keep_the_fused_kernel():
    x, mask = randn(2, 3, 2, 32, 8), torch.full((32, 32), -1e9, device=DEVICE).triu(1)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        assert_same_in_both_passes(x, x, x, mask)


@pytest.mark.parametrize("tokens", [4, 600])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("spoiled", range(2))
def test_a_nan_in_the_query_or_the_key_shows(tokens, causal, spoiled):
    inputs = [randn(1, 1, 2, tokens, 8).detach() for _ in "qkv"]
    inputs[spoiled][..., 0, 0, 0] = torch.nan
    assert torch.equal(*(f(*inputs, is_causal=causal).isnan() for f in (attend, fallback)))


def penalty(function, x):
    (grad,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().mean(), x)


def forward_mode(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def checkpointed(function, x):
    return penalty(lambda x: checkpoint(function, x, use_reentrant=False), x)


@pytest.mark.filterwarnings("ignore")  # that TorchScript, which forward mode uses, is deprecated
@pytest.mark.parametrize(
    "use",
    [
        penalty,
        forward_mode,
        checkpointed,
        lambda function, x: torch.func.hessian(lambda x: function(x).square().sum())(x),
        lambda function, x: torch.autograd.grad(function(x).mul_(2).square().sum(), x),
    ],
)
def test_it_has_the_derivatives_that_the_fallback_has(use):
    x, mask = randn(2, 1, 2, 3, 8), randn(3, 3).detach()
    both = (use(lambda x, f=f: f(x, x, 2 * x, mask), x) for f in (attend, fallback))
    torch.testing.assert_close(*both, rtol=1e-3, atol=1e-3)


def test_a_second_derivative_under_autocast():
    def cast(function, x):
        with torch.autocast(DEVICE.type):
            return function(x, x, x, mask).float()

    x, mask = randn(2, 1, 2, 3, 8), randn(3, 3).detach()
    both = (penalty(partial(cast, f), x) for f in (attend, fallback))
    torch.testing.assert_close(*both, rtol=0.1, atol=0.1)


def test_a_compiled_call_takes_a_smaller_last_batch():
    torch.compiler.reset()
    compiled = torch.compile(fix.scaled_dot_product_attention, backend="eager")
    for samples in (6, 3):
        x = torch.randn(samples, 2, 2, 5, 8)
        torch.testing.assert_close(compiled(x, x, x), F.scaled_dot_product_attention(x, x, x))
