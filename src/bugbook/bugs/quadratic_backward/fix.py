"""A recurrent layer over a PackedSequence, with a backward pass that is linear in the length."""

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


def run_packed(
    rnn: torch.nn.RNNBase, packed: PackedSequence, hx: Any = None
) -> tuple[PackedSequence, Any]:
    """`rnn(packed, hx)` for an `nn.LSTM`, `nn.GRU` or `nn.RNN`, without the quadratic backward.

    The module itself is called, so its options and hooks all apply, and the results are
    the same up to rounding. Where cuDNN serves the input, the call is left to it.
    """
    if not isinstance(rnn, torch.nn.RNNBase):
        raise TypeError(f"expected an nn.LSTM, nn.GRU or nn.RNN, not {type(rnn).__name__}")
    if not isinstance(packed, PackedSequence):
        raise TypeError(f"expected a PackedSequence, not {type(packed).__name__}")
    # nn.LSTM skips these checks for a packed input, and the CPU's dense kernel makes none.
    rnn.check_input(packed.data, packed.batch_sizes)
    if hx is not None:
        rnn.check_forward_args(packed.data, hx, packed.batch_sizes)
    with _InBlocks():
        output, hidden = rnn(packed, hx)
    return output, hidden


class _InBlocks(TorchFunctionMode):
    """Takes over the one operator that the module calls, and leaves it all the rest."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        recurrent = func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
        packed = recurrent and args[0].ndim == 2
        if packed and not (args[0].is_cuda and torch.backends.cudnn.is_acceptable(args[0])):
            return _layers(func, *args)
        return func(*args, **(kwargs or {}))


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

    def dense(own: list[Tensor], block: Tensor, state: State) -> tuple[Tensor, ...]:
        hidden = state if kernel is torch.lstm else state[0]
        results = kernel(block, hidden, own, bias, 1, 0.0, train, False, False)
        if kernel is torch.lstm and state[0].shape == state[1].shape:
            # Autocast narrows what oneDNN's LSTM returns, where the packed form keeps c's dtype.
            return tuple(result.to(state[1].dtype) for result in results)
        return results

    shapes = [(len(list(steps)), batch) for batch, steps in groupby(batch_sizes.tolist())]
    parts = [hx] if isinstance(hx, Tensor) else hx
    starts = list(zip(*(part.split(1) for part in parts), strict=True))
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
