"""The watchers of attention, GroupNorm and the mean: hits at the right line, and near misses."""

import linecache
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import bugbook
from bugbook import fixes


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def hits(bug, program):
    """What was seen at `# here`. The program's results must not depend on the audit."""
    torch.manual_seed(0)
    expected = program(), torch.get_rng_state()
    torch.manual_seed(0)
    with bugbook.audit() as audit:
        results = program(), torch.get_rng_state()
    torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)
    assert bug not in audit.not_watched
    found = [hit for hit in audit.hits if hit.bug == bug]
    assert all(linecache.getline(hit.file, hit.line).endswith("# here\n") for hit in found)
    return [hit.seen for hit in found]


FUTURE = torch.ones(6, 6, dtype=torch.bool).triu(1)
LEFT = torch.arange(6) < torch.tensor([[0], [2]])
RIGHT = LEFT.flip(1)


def train(paddings, kind=nn.MultiheadAttention, scale=1.0, **options):
    attention = kind(8, 2, batch_first=True, dropout=0.1)
    for padding in paddings:
        x = scale * torch.randn(2, 6, 8)
        out, _ = attention(x, x, x, padding, attn_mask=FUTURE, **options)  # here
        out[~padding].sum().backward()
    return attention.in_proj_weight.grad


def evaluate(padding, layers, scale=1.0):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, layers).eval()
    with torch.no_grad():
        return encoder(scale * torch.randn(2, 6, 8), FUTURE, padding)  # here


def own_softmax():
    scores = torch.randn(2, 6, 6, requires_grad=True)
    return F.softmax(scores.masked_fill(FUTURE | LEFT[:, None], -math.inf), -1).nan_to_num()


def test_one_late_batch_with_a_masked_row_is_found():
    [seen] = hits("masked_row_nan", lambda: train([RIGHT] * 200 + [LEFT, RIGHT]))
    assert "4 fully masked" in seen


def test_a_masked_rows_nan_is_found_once_it_spreads_in_evaluation():
    [seen] = hits("masked_row_nan", lambda: evaluate(LEFT, 2))
    assert "4 other" in seen


@pytest.mark.parametrize(
    "program",
    [
        lambda: train([RIGHT]),
        lambda: train([RIGHT], scale=math.nan),
        lambda: train([LEFT], need_weights=False),
        lambda: train([LEFT], fixes.MultiheadAttention),
        lambda: evaluate(LEFT, 1),
        lambda: evaluate(RIGHT, 2),
        lambda: evaluate(RIGHT, 2, scale=math.nan),
        own_softmax,
    ],
)
def test_near_misses_of_the_masked_row(program):
    assert hits("masked_row_nan", program) == []


ALIBI = -0.1 * (torch.arange(40.0)[:, None] - torch.arange(40.0)).abs()
CAUSAL = nn.Transformer.generate_square_subsequent_mask(40)


def encode(masks, heads=2, padding=None, dtype=torch.float32, **options):
    layer = nn.TransformerEncoderLayer(24, heads, 32, batch_first=True, dtype=dtype, **options)
    layer.eval().requires_grad_(False)
    x = torch.randn(3, 40, 24, dtype=dtype)
    return [layer(x, mask, padding) for mask in masks]  # here


@pytest.mark.parametrize(
    ("program", "harm"),
    [
        (lambda: encode([CAUSAL] * 50 + [CAUSAL + ALIBI]), "off by"),
        (lambda: encode([ALIBI], norm_first=True, activation="gelu"), "off by"),
        (lambda: encode([ALIBI.bfloat16()], dtype=torch.bfloat16), "off by"),
        (lambda: encode([None], padding=ALIBI[:3]), "off by"),
        (lambda: encode([torch.randn(6, 40, 40)]), "NaN"),
    ],
)
def test_a_misread_bias_is_found(program, harm):
    [seen] = hits("encoder_fast_path_bias", program)
    assert harm in seen


@pytest.mark.parametrize(
    "program",
    [
        lambda: encode([None, CAUSAL, CAUSAL.isinf(), CAUSAL.clamp(-1e4), CAUSAL.clamp(-30)]),
        lambda: encode([CAUSAL.clamp(-30).bfloat16()], dtype=torch.bfloat16),
        lambda: encode([None], padding=CAUSAL[20:23]),
        lambda: encode([ALIBI], heads=3),
    ],
)
def test_near_misses_of_the_bias(program):
    assert hits("encoder_fast_path_bias", program) == []


def normalize(means, shape=(2, 64, 64, 8), dtype=torch.float32, noise=1, kind=nn.GroupNorm):
    norm = kind(2, shape[-1], dtype=dtype)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    for mean in means:
        x = (mean + noise * torch.randn(shape)).to(dtype).movedim(-1, 1)
        out = norm(x)  # here
    return out


@pytest.mark.parametrize(
    "program",
    [
        lambda: normalize([0] * 20 + [1000]),
        lambda: normalize([torch.tensor([0.0] * 4 + [1000.0] * 4)]),
        lambda: normalize([300], shape=(1, 16, 32, 32, 4), dtype=torch.float16),
    ],
)
def test_a_lost_variance_is_found(program):
    [seen] = hits("group_norm_channels_last", program)
    assert "off by" in seen


@pytest.mark.parametrize(
    "program",
    [
        lambda: normalize([0, 1, 5, math.nan]),
        lambda: normalize([0, 5], dtype=torch.bfloat16),
        lambda: normalize([0, 1], noise=0),
        lambda: normalize([1000], dtype=torch.float64),
        lambda: normalize([1000], kind=fixes.GroupNorm),
        lambda: normalize([1e6], shape=(2, 1, 1, 8), kind=fixes.GroupNorm),
    ],
)
def test_near_misses_of_the_variance(program):
    assert hits("group_norm_channels_last", program) == []


def attend(*shapes, function=F.scaled_dot_product_attention, **options):
    for shape in shapes:
        x = torch.randn(shape, requires_grad=True)
        out = function(x, x, x, **options)  # here
    return out


def narrow_values(q, k, v):
    return F.scaled_dot_product_attention(q, k, v[..., :4])


VIDEO = (1, 2, 2, 1024, 8)


def test_attention_is_found_once_its_scores_grow_large():
    [seen] = hits("attention_fifth_dim", lambda: attend((1, 2, 2, 64, 8), VIDEO, is_causal=True))
    assert "5 dims stored 16 MiB" in seen


@pytest.mark.parametrize(
    "program",
    [
        lambda: attend((1, 2, 2, 512, 8)),
        lambda: attend((256, 8, 2, 32, 16)),
        lambda: attend((2, 2, 1024, 8)),
        lambda: attend(VIDEO, dropout_p=0.1),
        lambda: attend(VIDEO, attn_mask=torch.zeros(1024, 1024, requires_grad=True)),
        lambda: sdpa_kernel(SDPBackend.MATH)(attend)(VIDEO),
        lambda: attend(VIDEO, function=lambda q, k, v: (q @ k.mT).softmax(-1) @ v),
        lambda: attend(VIDEO, function=narrow_values),
        lambda: attend(VIDEO, function=torch.vmap(narrow_values)),
        lambda: attend((4, 1024, 8), attn_mask=torch.zeros(4, 1024, 1024)),
        lambda: attend(
            VIDEO,
            function=fixes.scaled_dot_product_attention,
            attn_mask=torch.full((1024, 1024), -1e9),
        ),
    ],
)
def test_near_misses_of_the_fifth_dim(program):
    assert hits("attention_fifth_dim", program) == []


def average(*tensors, **options):
    return [x.mean(**options) for x in tensors]  # here


def tenths(*shape):
    return torch.full(shape, 0.1)


@pytest.mark.parametrize(
    "program",
    [
        lambda: average(*(tenths(rows, 3)[:, :2] for rows in (8, 1024, 2**20))),
        lambda: average(tenths(2**20, 3, 2), dim=(0, -1), keepdim=True),
    ],
)
def test_a_stalled_mean_is_found(program):
    [seen] = hits("mean_strided_stall", program)
    assert seen.endswith("should be 0.1")


@pytest.mark.parametrize(
    "program",
    [
        lambda: average(tenths(2**20, 2), tenths(2**20, 2).T, tenths(), tenths(0)),
        lambda: average(tenths(2**20, 2), tenths(0, 2), tenths(2, 0), dim=0),
        lambda: average(torch.randn(2**20, 3)[:, :2]),
        lambda: average(tenths(2**20, 3)[:, :2], dtype=torch.float64),
        lambda: fixes.mean(tenths(2**20, 3)[:, :2]),
        lambda: average(torch.rand(32, 3, 64, 64), dim=(0, 2, 3)),
        lambda: average(torch.full((2**17, 3), math.nan)[:, :2]),
    ],
)
def test_near_misses_of_the_mean(program):
    assert hits("mean_strided_stall", program) == []
