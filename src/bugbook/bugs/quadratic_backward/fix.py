"""A recurrent layer over a PackedSequence, with a backward pass that is linear in the length."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

State = Sequence[Tensor]  # h, and for an LSTM also c
Kernel = Callable[..., tuple[Tensor, ...]]

_FEW_STEPS = 32  # up to here, torch's slices cost less than our extra calls


def run_packed(
    rnn: torch.nn.RNNBase, input: PackedSequence | Tensor, hx: Any = None
) -> tuple[Any, Any]:
    """`rnn(input, hx)` for an `nn.LSTM`, `nn.GRU` or `nn.RNN`, without the quadratic backward.

    The module itself is called, so its options and hooks all apply, and the results are
    the same up to rounding. The call is left to torch if the input is not packed, is short or
    is served by cuDNN, or if nothing needs a gradient.
    """
    if not isinstance(rnn, torch.nn.RNNBase):
        raise TypeError(f"expected an nn.LSTM, nn.GRU or nn.RNN, not {type(rnn).__name__}")
    with _InBlocks():
        output, hidden = rnn(input) if hx is None else rnn(input, hx)
    return output, hidden


class _InBlocks(TorchFunctionMode):
    """Takes over the one operator that the module calls, and leaves it all the rest."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        recurrent = func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
        if recurrent and args[0].ndim == 2 and _is_quadratic(*args[:4]):
            # torch.compile cannot trace these kernels. Asking it not to try would import it.
            run = torch.compiler.disable(_layers) if "torch._dynamo" in sys.modules else _layers
            return run(func, *args)
        return func(*args, **(kwargs or {}))


def _parts(hx: Tensor | State) -> State:
    return [hx] if isinstance(hx, Tensor) else hx


def _is_quadratic(data: Tensor, batch_sizes: Tensor, hx: Tensor | State, weights: State) -> bool:
    if not (data.is_cpu or (data.is_cuda and not torch.backends.cudnn.is_acceptable(data))):
        return False
    tracked = torch.is_grad_enabled() and any(x.requires_grad for x in (data, *weights))
    return tracked and len(batch_sizes) > _FEW_STEPS


def _check(data: Tensor, batch_sizes: Tensor, hx: Tensor | State, weights: State) -> None:
    """nn.LSTM skips its checks for a packed input, and the CPU's dense kernel makes none."""
    if data.shape != (shape := (int(batch_sizes.sum()), weights[0].size(1))):
        raise RuntimeError(f"expected packed rows by input_size {shape}, not {tuple(data.shape)}")
    for part, width in zip(_parts(hx), (weights[1].size(1), len(weights[0]) // 4), strict=False):
        if part.shape[1:] != (shape := (int(batch_sizes[0]), width)):
            raise RuntimeError(f"expected hidden states of {shape}, not {tuple(part.shape[1:])}")
    dtypes = {x.dtype for x in (data, *_parts(hx), *weights)}
    if len(dtypes) > 1 and not torch.is_autocast_enabled(data.device.type):
        raise RuntimeError(f"the input, the hidden state and the weights mix the dtypes {dtypes}")


def _layers(
    kernel: Kernel,
    data: Tensor,
    batch_sizes: Tensor,
    hx: Tensor | State,
    weights: list[Tensor],
    bias: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """The packed form of `kernel`, made of calls to its dense form."""
    _check(data, batch_sizes, hx, weights)

    def dense(own: list[Tensor], block: Tensor, state: State) -> tuple[Tensor, ...]:
        options = own, bias, 1, 0.0, train, False, False
        if len(state) == 1:
            return kernel(block, state[0], *options)
        h, c = state
        if not (block.is_cpu and h.shape == c.shape and torch.is_autocast_enabled("cpu")):
            return kernel(block, state, *options)
        # Autocast makes oneDNN's LSTM fail on many CPUs, and the packed form keeps c's dtype.
        with torch.autocast("cpu", enabled=False):
            block, *state = (x.to(own[0].dtype) for x in (block, h, c))
            return tuple(result.to(c.dtype) for result in kernel(block, state, *options))

    shapes = [(len(list(steps)), batch) for batch, steps in groupby(batch_sizes.tolist())]
    starts = list(zip(*(part.split(1) for part in _parts(hx)), strict=True))
    if len(starts) != (count := layers * (1 + bidirectional)):
        raise RuntimeError(f"expected {count} hidden states, not {len(starts)}")
    each = len(weights) // len(starts)
    finals: list[State] = []
    for layer in range(layers):
        blocks = cut(torch.dropout(data, dropout, train and layer > 0), shapes)
        outputs = []
        for direction in (_onward, _reversed)[: 1 + bidirectional]:
            index = len(finals)
            own = weights[index * each : (index + 1) * each]
            pieces, final = direction(partial(dense, own), blocks, starts[index])
            outputs.append(torch.cat([piece.flatten(0, 1) for piece in pieces]))
            finals.append(final)
        data = torch.cat(outputs, 1) if bidirectional else outputs[0]
    return data, *map(torch.cat, zip(*finals, strict=True))


def cut(data: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """Packed rows as dense blocks, each of (steps, batch) in which no sequence ends."""
    pieces = data.split([steps * batch for steps, batch in shapes])  # one node for them all
    return [piece.unflatten(0, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _onward(dense: Kernel, blocks: list[Tensor], state: State) -> tuple[list[Tensor], State]:
    """From block to block, the last sequences of the batch end, and their state is set aside."""
    outputs: list[Tensor] = []
    ended = []
    for block in blocks:
        batch = block.size(1)
        if outputs:
            ended.append([part[:, batch:] for part in state])
        output, *state = dense(block, [part[:, :batch] for part in state])
        outputs.append(output)
    return outputs, [torch.cat(parts, 1) for parts in zip(state, *ended[::-1], strict=True)]


def _reversed(dense: Kernel, blocks: list[Tensor], start: State) -> tuple[list[Tensor], State]:
    """Against time, sequences join the batch, each with its initial state."""
    batches = [block.size(1) for block in reversed(blocks)]
    joining = [after - before for before, after in zip([0, *batches], batches, strict=False)]
    outputs, state = [], [part[:, :0] for part in start]
    for block, *new in zip(blocks[::-1], *(part.split(joining, 1) for part in start), strict=True):
        joined = [torch.cat(pair, 1) for pair in zip(state, new, strict=True)]
        output, *state = dense(block.flip(0), joined)
        outputs.append(output.flip(0))
    return outputs[::-1], state
