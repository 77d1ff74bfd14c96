from functools import partial
from itertools import pairwise
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_sequence

from bugbook.bugs.quadratic_backward import fix
from bugbook.bugs.quadratic_backward.fix import run_packed
from bugbook.measure.growth import exponent
from bugbook.measure.memory import timeline

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:dropout option")
KINDS = [nn.LSTM, partial(nn.LSTM, proj_size=2), nn.GRU, nn.RNN]
KINDS += [partial(nn.RNN, nonlinearity="relu")]


@pytest.fixture(autouse=True)
def _without_cudnn():
    """The fix leaves cuDNN's inputs to it, so on a GPU there would be nothing to test."""
    with torch.backends.cudnn.flags(enabled=False):
        yield


def pack(lengths, dtype=torch.float32, width=3):
    sequences = [torch.randn(length, width, dtype=dtype, device=DEVICE) for length in lengths]
    packed = pack_sequence(sequences, enforce_sorted=False)
    packed.data.requires_grad_()
    return packed


def parts(hidden):
    return list(hidden) if isinstance(hidden, tuple) else [hidden]


@given(
    kind=st.sampled_from(KINDS),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    options=st.fixed_dictionaries(
        {"num_layers": st.integers(1, 3), "dropout": st.sampled_from([0, 0.5])}
        | dict.fromkeys(["bias", "bidirectional", "batch_first"], st.booleans())
    ),
    training=st.booleans(),
    with_state=st.booleans(),
)
def test_it_is_the_module_in_both_passes(kind, lengths, dtype, options, training, with_state):
    torch.manual_seed(0)
    rnn, packed = kind(3, 4, **options).to(DEVICE, dtype).train(training), pack(lengths, dtype)
    state = [torch.randn_like(part, requires_grad=True) for part in parts(rnn(packed)[1])]
    hx = (tuple(state) if isinstance(rnn, nn.LSTM) else state[0]) if with_state else None

    def both_passes(call):
        torch.manual_seed(1)
        output, hidden = call(packed, hx)
        loss = sum((x * torch.randn_like(x)).sum() for x in [output.data, *parts(hidden)])
        inputs = [packed.data, *rnn.parameters(), *state * with_state]
        return output, hidden, torch.autograd.grad(loss, inputs)

    with mock.patch.object(fix, "_FEW_STEPS", 0):  # or such short input would be left to torch
        torch.testing.assert_close(both_passes(partial(run_packed, rnn)), both_passes(rnn))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("every_length", [False, True])
def test_the_bytes_are_linear_in_the_rows(kind, every_length):
    rnn = kind(64, 16, bidirectional=True).to(DEVICE)  # on CUDA, torch slices the input itself

    def growth(call):
        rows, allocated = [], []
        for steps in (68, 112):
            lengths = range(1, steps // 2) if every_length else [steps, steps, steps // 2]
            packed = pack(lengths, width=64)
            held = timeline(lambda p=packed: call(p)[0].data.sum().backward(inputs=p.data), DEVICE)
            rows.append(len(packed.data))
            allocated.append(sum(max(after - before, 0) for before, after in pairwise(held)))
        return exponent(rows, allocated)

    assert growth(partial(run_packed, rnn)) < 1.1 < growth(rnn)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", KINDS)
def test_autocast_gives_the_same_dtypes(kind, dtype):
    torch.manual_seed(0)
    rnn, packed = kind(3, 4, bidirectional=True), pack([40, 2]).cpu()
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(run_packed(rnn, packed), rnn(packed), rtol=0, atol=0.03)


def test_calls_without_the_bug_are_left_to_torch():
    lstm, long = nn.LSTM(3, 4).to(DEVICE), pack([40, 2])
    with mock.patch.object(fix, "_layers", side_effect=AssertionError):
        for x in (pack([32, 2]), long.data, long.data[:, None]):
            torch.testing.assert_close(run_packed(lstm, input=x), lstm(x))
        with torch.inference_mode():
            torch.testing.assert_close(run_packed(lstm, long), lstm(long))


def test_under_torch_compile():
    lstm, packed = nn.LSTM(3, 4).to(DEVICE), pack([40, 2])
    compiled = torch.compile(lambda x: run_packed(lstm, x), backend="aot_eager")
    torch.testing.assert_close(compiled(packed), lstm(packed))
    lstm.compile(backend="aot_eager")
    torch.testing.assert_close(run_packed(lstm, packed), lstm(packed))


def test_a_subclass_may_change_its_input():
    class Doubling(nn.GRU):
        def forward(self, packed):
            return super().forward(packed._replace(data=packed.data.repeat(1, 2)))

    rnn, packed = Doubling(6, 4).to(DEVICE), pack([40, 2])
    torch.testing.assert_close(run_packed(rnn, packed), rnn(packed))


def test_the_modules_hooks_run():
    rnn, packed = nn.GRU(3, 4).to(DEVICE), pack([40, 2])
    prune.l1_unstructured(rnn, "weight_hh_l0", 0.5)  # a hook recomputes the weight at each call
    with torch.no_grad():
        rnn.weight_hh_l0_orig.mul_(2)
    torch.testing.assert_close(run_packed(rnn, packed), rnn(packed))


def test_bad_input_is_refused():
    lstm, packed = nn.LSTM(3, 4).to(DEVICE), pack([40, 2])
    with pytest.raises(TypeError, match="not LSTMCell"):
        run_packed(nn.LSTMCell(3, 4), packed)
    with pytest.raises(RuntimeError, match="input_size"):
        run_packed(lstm, pack([40, 2], width=5))
    with pytest.raises(RuntimeError, match="dtype"):
        run_packed(lstm, pack([40, 2], torch.float64))
    for shape in ((2, 2, 4), (1, 2, 5)):
        with pytest.raises(RuntimeError, match="hidden"):
            run_packed(lstm, packed, (torch.zeros(shape, device=DEVICE),) * 2)
