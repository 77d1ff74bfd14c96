import copy

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.encoder_fast_path_bias.fix import TransformerEncoderLayer

# torch's, about nested tensors and TorchScript
pytestmark = pytest.mark.filterwarnings("ignore")

BATCH, HEADS, LENGTH = 3, 2, 5
SHARED, PER_HEAD, PER_KEY = (LENGTH, LENGTH), (BATCH * HEADS, LENGTH, LENGTH), (BATCH, LENGTH)


def script(module):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(module)


def build(kind, **options):
    torch.manual_seed(0)
    layer = kind(8, HEADS, 16, batch_first=True, device=DEVICE, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.4)  # or the two norms could be swapped unseen
    return layer.eval()


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("shapes", [(SHARED, None), (PER_HEAD, PER_KEY), (None, PER_KEY)])
def test_values_and_gradients_are_those_of_float64(shapes, norm_first, stacked):
    kinds = (TransformerEncoderLayer, nn.TransformerEncoderLayer)
    models = [build(kind, norm_first=norm_first) for kind in kinds]
    if stacked:
        models = [nn.TransformerEncoder(m, 2).eval() for m in models]
    inputs = [shape and torch.randn(shape, device=DEVICE) for shape in ((*PER_KEY, 8), *shapes)]

    def run(model, dtype):
        given = [x if x is None else x.to(dtype).requires_grad_() for x in inputs]
        out = model.to(dtype)(*given)
        leaves = [*(x for x in given if x is not None), *model.parameters()]
        return out, *torch.autograd.grad(out.sin().sum(), leaves)

    expected = run(models[1], torch.float64)
    with torch.no_grad():
        assert_close(models[0](*inputs), expected[0])
    assert_close(run(models[0], torch.float32), expected)


@pytest.mark.parametrize("convert", [lambda same: same, copy.deepcopy, script])
def test_an_encoder_keeps_a_bias_on_the_last_keys(convert):
    encoder = nn.TransformerEncoder(build(TransformerEncoderLayer), 2).eval()
    x, bias = torch.randn(*PER_KEY, 8, device=DEVICE), torch.zeros(PER_KEY, device=DEVICE)
    bias[:, -2:] = -1
    expected = encoder(x, None, bias)
    with torch.no_grad():
        assert_close(convert(encoder)(x, None, bias), expected)


def test_an_encoder_that_still_makes_nested_tensors_is_refused():
    encoder = nn.TransformerEncoder(build(nn.TransformerEncoderLayer), 1).eval()
    encoder.layers[0] = build(TransformerEncoderLayer)
    x, bias = torch.randn(*PER_KEY, 8, device=DEVICE), torch.zeros(PER_KEY, device=DEVICE)
    with torch.no_grad():
        with pytest.raises(NotImplementedError, match="use_nested_tensor = False"):
            encoder(x, None, bias)
        encoder.use_nested_tensor = False
        assert_close(encoder(x, None, bias), encoder(x))


def test_float64_takes_a_float32_mask():
    layer = build(TransformerEncoderLayer, dtype=torch.float64)
    x = torch.randn(2, 32, 8, dtype=torch.float64, device=DEVICE)
    causal = nn.Transformer.generate_square_subsequent_mask(32, device=DEVICE)
    with torch.no_grad():
        assert_close(layer(x, causal), layer(x, causal.double()))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="an empty row is NaN in training too")
def test_a_boolean_mask_with_an_empty_row_is_as_in_training():
    layer, x = build(TransformerEncoderLayer), torch.randn(*PER_KEY, 8, device=DEVICE)
    mask = torch.ones(SHARED, dtype=torch.bool, device=DEVICE).triu()
    expected = layer(x, mask)
    with torch.no_grad():
        assert_close(layer(x, mask), expected)


@pytest.mark.parametrize(
    ("mask", "message"),
    [(torch.zeros(2, 2), "shape"), (torch.zeros(SHARED, dtype=torch.int64), "bool and floating")],
)
def test_a_bad_mask_is_refused(mask, message):
    layer, x = build(TransformerEncoderLayer), torch.randn(*PER_KEY, 8, device=DEVICE)
    with torch.no_grad(), pytest.raises((RuntimeError, AssertionError), match=message):
        layer(x, mask.to(DEVICE))
