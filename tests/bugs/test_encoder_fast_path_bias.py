import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.encoder_fast_path_bias.fix import TransformerEncoderLayer
from bugbook.measure.operators import profiled

BATCH, HEADS, LENGTH = 3, 2, 5
SHARED, PER_HEAD, PER_KEY = (LENGTH, LENGTH), (BATCH * HEADS, LENGTH, LENGTH), (BATCH, LENGTH)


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
        models = [nn.TransformerEncoder(m, 2, enable_nested_tensor=False).eval() for m in models]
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


@pytest.mark.parametrize(
    ("dtype", "fast"), [(None, True), (torch.bool, True), (torch.float32, False)]
)
def test_only_a_float_mask_loses_the_fast_path(dtype, fast):
    layer, x = build(TransformerEncoderLayer), torch.randn(*PER_KEY, 8, device=DEVICE)
    mask = dtype and torch.ones(SHARED, dtype=dtype, device=DEVICE).triu(1)
    with torch.no_grad():
        names = {event.name() for event in profiled(lambda: layer(x, mask))}
    assert ("aten::_transformer_encoder_layer_fwd" in names) == fast


@pytest.mark.parametrize(
    ("mask", "message"),
    [(torch.zeros(2, 2), "shape"), (torch.zeros(SHARED, dtype=torch.int64), "bool and floating")],
)
def test_a_bad_mask_is_refused(mask, message):
    layer, x = build(TransformerEncoderLayer), torch.randn(*PER_KEY, 8, device=DEVICE)
    with torch.no_grad(), pytest.raises((RuntimeError, AssertionError), match=message):
        layer(x, mask.to(DEVICE))
