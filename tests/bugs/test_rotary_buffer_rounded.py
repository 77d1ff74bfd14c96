import copy
import gc
import io
import weakref

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.rotary_buffer_rounded.fix import keep_dtype

EXACT = 10000 ** -(torch.arange(8) / 8)


class Rotary(nn.Module):
    def __init__(self, persistent=False):
        super().__init__()
        self.register_buffer("inv_freq", 10000 ** -(torch.arange(8) / 8), persistent=persistent)
        self.register_buffer("scale", torch.ones(8))
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        positions = torch.arange(len(x), device=x.device).float()
        return self.linear(x * torch.outer(positions, self.inv_freq).cos().to(x) * self.scale)


def marked(**options):
    return keep_dtype(nn.Sequential(Rotary(**options), Rotary(**options)), "inv_freq")


def assert_spared(model, dtype=torch.bfloat16):
    for layer in model:
        torch.testing.assert_close(layer.inv_freq.cpu(), EXACT, rtol=0, atol=0)
        assert layer.linear.weight.dtype == layer.scale.dtype == dtype
        assert layer.inv_freq.device == layer.scale.device


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


CASTS = {
    "method": lambda model: model.bfloat16(),
    "with a move": lambda model: model.to(DEVICE, torch.bfloat16),
    "like a tensor": lambda model: model.to(torch.ones(1, dtype=torch.bfloat16)),
    "type": lambda model: model.type(torch.bfloat16),
    "several": lambda model: model.half().double().to(DEVICE).bfloat16(),
    "a parent's": lambda model: nn.ModuleList([model]).bfloat16()[0],
    "each child's": lambda model: [layer.bfloat16() for layer in model],
    "marked twice": lambda model: keep_dtype(model, "inv_freq", "0.inv_freq").bfloat16(),
    "inference_mode": torch.inference_mode()(lambda model: model.bfloat16()),
}


@pytest.mark.parametrize("cast", CASTS)
def test_only_the_marked_buffers_are_spared(cast):
    assert_spared(CASTS[cast](marked()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_has_marks_of_its_own(duplicate):
    model = marked()
    assert_spared(duplicate(model).bfloat16())
    assert_spared([duplicate(model[0]).bfloat16()])
    assert_spared(model, torch.float32)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_state_dict_is_torchs(persistent):
    plain, model = (
        nn.Sequential(Rotary(persistent), Rotary(persistent)),
        marked(persistent=persistent),
    )
    model.bfloat16().load_state_dict(plain.state_dict())
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_spared(model)


def test_it_follows_the_meta_device_and_a_new_value():
    with torch.device("meta"):
        model = marked()
    model.bfloat16().to_empty(device=DEVICE)
    model[0].inv_freq.copy_(EXACT)
    model[1].inv_freq = EXACT.to(DEVICE)
    assert_spared(model.half(), torch.float16)
    assert model.to("meta", torch.bfloat16)[0].inv_freq.is_meta
    model[0].inv_freq = None
    assert model.float()[0].inv_freq is None


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_a_complex_table_keeps_its_imaginary_part():
    model, table = nn.Linear(1, 1), torch.polar(torch.ones(8), EXACT)
    model.register_buffer("freqs_cis", table)
    assert torch.equal(keep_dtype(model, "freqs_cis").to(torch.bfloat16).freqs_cis, table)


def test_a_module_with_its_own_apply_still_runs_it():
    lstm = nn.LSTM(8, 8)
    lstm.register_buffer("inv_freq", EXACT)
    output, _ = keep_dtype(lstm, "inv_freq").double()(torch.ones(2, 8).double())
    assert (output.dtype, lstm.inv_freq.dtype) == (torch.float64, torch.float32)


def test_it_compiles_and_has_the_gradients_of_float32():
    model = marked().to(DEVICE)
    exact, x = copy.deepcopy(model), torch.ones(4096, 8, device=DEVICE)
    compiled = torch.compile(model, backend="eager", fullgraph=True).bfloat16()
    assert_spared(model)
    ours, expected = (
        [out, *torch.autograd.grad(out.square().mean(), model.parameters())]
        for out, model in ((compiled(x.bfloat16()), model), (exact(x), exact))
    )
    torch.testing.assert_close(ours, expected, rtol=0.03, atol=0.03, check_dtype=False)


def test_the_model_is_freed_without_gc():
    gc.disable()
    try:
        layer = weakref.ref(marked().bfloat16()[0])
        assert layer() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("endings", "dtype", "why"),
    [
        ((), torch.float32, "name the buffers"),
        (("inv_freq", "freqs"), torch.float32, "no buffer .* 'freqs'"),
        (("weight",), torch.float32, "no buffer"),
        (("inv_freq",), torch.float16, "rounded already"),
    ],
)
def test_what_it_cannot_keep_is_refused(endings, dtype, why):
    with pytest.raises(ValueError, match=why):
        keep_dtype(Rotary().to(dtype), *endings)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_is_refused_but_a_cast_one_can_be_scripted():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    with pytest.raises(TypeError, match="scripted"):
        keep_dtype(torch.jit.script(Rotary()), "inv_freq")
    assert_spared(torch.jit.script(marked().bfloat16()).children())
