import copy

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.encoder_fast_path_bias.fix import TransformerEncoderLayer
from bugbook.bugs.masked_row_nan.fix import MultiheadAttention

BATCH, HEADS, QUERIES, KEYS = 3, 2, 4, 5


def script(module):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(module)


def pair(**options):
    torch.manual_seed(0)
    theirs = nn.MultiheadAttention(8, HEADS, device=DEVICE, dtype=torch.float64, **options)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.4)  # the biases start at zero
    ours = MultiheadAttention(8, HEADS, device=DEVICE, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def run(module, inputs, **options):
    dtype = module.out_proj.weight.dtype
    inputs = [x.to(dtype).requires_grad_() for x in inputs]
    out, weights = module(*inputs, **options)
    return weights, [out, *torch.autograd.grad(out.sin().sum(), [*inputs, *module.parameters()])]


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("masks", ["padding", "shared", "padding shared", "padding heads"])
@pytest.mark.parametrize(
    ("batch", "options"),
    [
        ((BATCH,), {}),
        ((BATCH,), {"batch_first": True, "bias": False}),
        ((BATCH,), {"kdim": 6, "vdim": 7}),
        ((BATCH,), {"add_zero_attn": True}),
        ((BATCH,), {"add_bias_kv": True}),
        ((), {}),
    ],
)
def test_values_weights_and_gradients_are_those_of_float64(batch, options, masks):
    ours, theirs = pair(**options)
    sizes = ((QUERIES, 8), (KEYS, ours.kdim), (KEYS, ours.vdim))
    inputs = [torch.randn(*batch, *size, device=DEVICE) for size in sizes]
    if not ours.batch_first:
        inputs = [x.movedim(-2, 0) for x in inputs]
    given = {}
    for kind, name, shape in (
        ("padding", "key_padding_mask", (*batch, KEYS)),
        ("shared", "attn_mask", (QUERIES, KEYS)),
        ("heads", "attn_mask", (HEADS * (BATCH if batch else 1), QUERIES, KEYS)),
    ):
        if kind in masks:
            given[name] = torch.rand(shape, device=DEVICE) < 0.3
            given[name].view(-1, KEYS)[0] = True

    weights, results = run(ours, inputs, average_attn_weights=False, **given)
    assert_close(results, run(ours, inputs, need_weights=False, **given)[1])
    assert all(x.isfinite().all() for x in results)
    if torch.__version__ >= "2.5":  # before that, torch has no way to an answer
        assert_close(results, run(theirs, inputs, need_weights=False, **given)[1])
    expected = run(theirs, inputs, average_attn_weights=False, **given)[0].nan_to_num()
    assert_close(weights, expected)
    assert_close(ours(*inputs, **given)[1], expected.mean(-3))


@pytest.mark.parametrize("need_weights", [True, False])
def test_evaluation_agrees_with_training(need_weights):
    ours, _ = pair(batch_first=True)
    x = torch.randn(BATCH, KEYS, 8, device=DEVICE)
    future = torch.ones(KEYS, KEYS, dtype=torch.bool, device=DEVICE).triu()
    expected, _ = ours(x, x, x, attn_mask=future)
    with torch.no_grad():
        assert_close(ours.eval()(x, x, x, None, need_weights, future)[0], expected)


@pytest.mark.filterwarnings("ignore")  # torch's, about nested tensors and TorchScript
@pytest.mark.parametrize("convert", [lambda same: same, copy.deepcopy, script])
@pytest.mark.parametrize("kind", [nn.TransformerEncoderLayer, TransformerEncoderLayer])
@pytest.mark.parametrize("put_in_later", [False, True])
def test_padding_changes_nothing_in_an_encoder_in_evaluation(kind, convert, put_in_later):
    ours, theirs = pair(batch_first=True)
    layer = nn.TransformerEncoderLayer(8, HEADS, 16, batch_first=True, device=DEVICE)
    layer.self_attn = theirs.float()
    reference = nn.TransformerEncoder(layer, 2).eval()
    layer = kind(8, HEADS, 16, batch_first=True, device=DEVICE)
    if not put_in_later:
        layer.self_attn = ours
    encoder = nn.TransformerEncoder(layer, 2)
    for layer in encoder.layers if put_in_later else ():
        layer.self_attn = copy.deepcopy(ours)
    encoder.load_state_dict(reference.state_dict())
    encoder = convert(encoder.eval())

    x = torch.randn(2, KEYS, 8, device=DEVICE)
    future = torch.ones(KEYS, KEYS, dtype=torch.bool, device=DEVICE).triu(1)
    left = torch.arange(KEYS, device=DEVICE) < torch.tensor([[1], [KEYS]], device=DEVICE)
    with torch.no_grad():
        on_the_left, on_the_right = encoder(x, future, left), encoder(x, None, left.flip(1))
    assert on_the_left.isfinite().all()
    assert on_the_right.isfinite().all()
    assert_close(on_the_left[:1, 1:], reference(x[:1, 1:], future[1:, 1:]))
    assert_close(on_the_right[:1, :-1], reference(x[:1, :-1]))


@pytest.mark.filterwarnings("ignore")  # that TorchScript is deprecated
@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "kdim": 6}, {"add_bias_kv": True, "add_zero_attn": True}]
)
@pytest.mark.parametrize("convert", [lambda same: same, script])
def test_other_calls_are_torchs(options, convert):
    ours, theirs = pair(**options)
    inputs = [torch.randn(KEYS, BATCH, size, device=DEVICE) for size in (8, ours.kdim, 8)]
    future = torch.ones(KEYS, KEYS, dtype=torch.bool, device=DEVICE).triu(1)
    module = convert(ours)
    for given in ({}, {"attn_mask": future, "is_causal": True}):
        for need in (False, True):
            assert_close(*(run(m, inputs, need_weights=need, **given) for m in (module, theirs)))


def test_float64_takes_a_float32_mask():
    ours, theirs = pair()
    inputs, bias = [torch.randn(32, 8, device=DEVICE)] * 3, torch.randn(32, 32, device=DEVICE)
    expected = run(theirs, inputs, attn_mask=bias.double())[1]
    assert_close(run(ours.double(), inputs, attn_mask=bias, need_weights=False)[1], expected)


def test_it_is_initialised_as_torchs_is():
    states = []
    for kind in (MultiheadAttention, nn.MultiheadAttention):
        torch.manual_seed(0)
        module = kind(8, HEADS)
        module._reset_parameters()
        states.append(module.state_dict())
    assert_close(*states)


def test_a_learned_bias_gets_its_gradient():
    ours, _ = pair()
    x = torch.randn(3, 8, dtype=torch.float64, device=DEVICE)
    bias = torch.randn(3, 3, dtype=torch.float64, device=DEVICE, requires_grad=True)
    future = torch.full_like(bias, -torch.inf).triu()
    assert torch.autograd.gradcheck(lambda b: ours.double()(x, x, x, attn_mask=b + future), bias)


def test_dropout_acts_in_training_alone_and_autocast_makes_no_nan():
    ours, _ = pair(dropout=1.0)
    x = torch.randn(KEYS, 8, device=DEVICE)
    lowest = torch.full((KEYS, KEYS), torch.finfo().min, device=DEVICE).triu()
    with torch.autocast(DEVICE.type):
        assert not ours(x, x, x, attn_mask=lowest)[1].any()
        assert ours.eval()(x, x, x, attn_mask=lowest)[1].sum().round() == KEYS - 1


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"attn_mask": torch.zeros(1, KEYS)}, "attn_mask has shape"),
        ({"key_padding_mask": torch.zeros(1, KEYS)}, "key_padding_mask has shape"),
        ({"attn_mask": torch.zeros(KEYS, KEYS, dtype=torch.int64)}, "boolean or floating"),
        ({"query": torch.zeros(KEYS, 1, 8)}, "do not fit"),
        ({"value": torch.zeros(KEYS, 8)}, "do not fit"),
        ({"is_causal": True}, "Need attn_mask"),
    ],
)
def test_bad_input_is_refused(bad, message):
    good = dict.fromkeys(("query", "key", "value"), torch.zeros(KEYS, BATCH, 8))
    good["key_padding_mask"] = torch.zeros(BATCH, KEYS)
    with pytest.raises((RuntimeError, TypeError), match=message):
        MultiheadAttention(8, HEADS)(**good | bad)
