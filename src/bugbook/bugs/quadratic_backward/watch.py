"""Find a backward pass that fills a whole gradient for each of many slices of one tensor."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_SMALL, _MATTERS, _TIMES = 2**14, 2**25, 32  # bytes of one gradient, of them all, and the excess
_SLICES = ("SelectBackward0", "SliceBackward0")


def install(watch: Watch) -> None:
    aten, next_node = torch.ops.aten, torch._C._autograd._get_sequence_nr
    sent: dict[tuple[Any, ...], list[int]] = {}  # by tensor: its bytes, a node, slices, their bytes
    layers: deque[list[Any]] = deque(maxlen=256)  # each RNN call's nodes, from and to, and line

    # TorchScript compiles an RNN's forward, so its first and last calls stand in for it.
    @watch.before(torch.nn.RNNBase, "_update_flat_weights")
    def layer_begins(rnn: object) -> None:
        if torch.is_grad_enabled():
            layers.append([next_node(), 0, watch.line()])

    @watch.before(torch.nn.utils.rnn.PackedSequence, "__new__")
    def layer_ends(*args: object, **kwargs: object) -> None:
        if layers and not layers[-1][1] and layers[-1][2] == watch.line():
            layers[-1][1] = next_node()

    @watch.operator(aten.select_backward.default, aten.slice_backward.default)
    def filled(whole: Tensor, part: Tensor, *where: object) -> None:
        if whole.layout == torch.strided and whole.nbytes >= max(_SMALL, 2 * part.nbytes):
            node = torch._C._current_autograd_node()
            if node and node.name() in _SLICES:
                key = whole.shape, torch._C._current_graph_task_id(), _source(node)
                total = sent.setdefault(key, [whole.nbytes, node._sequence_nr(), 0, 0])
                total[2:] = total[2] + 1, total[3] + part.nbytes

    @watch.after(torch.autograd, "_engine_run_backward")
    def backward_ends(*args: object, **kwargs: object) -> None:
        worst: dict[Any, tuple[int, str]] = {}
        while sent and torch._C._current_graph_task_id() == -1:  # not in a checkpoint's own pass
            (shape, *_), (size, node, slices, used) = sent.popitem()
            if (written := slices * size) > max(_MATTERS, _TIMES * max(size, used)):
                line = next((at for first, end, at in layers if first <= node < end), None)
                seen = (
                    f"the backward pass filled {written / 2**20:,.0f} MiB for {slices:,} slices of "
                    f"one tensor of {size / 2**20:,.2f} MiB and shape {tuple(shape)}"
                )
                worst[line] = max(worst.get(line, (0, "")), (written, seen))
        for line, (_, seen) in worst.items():
            watch.suspect(lambda: seen, at=line)  # noqa: B023


def _source(node: Any) -> tuple[int, int]:
    """Tell sliced tensors apart, without a reference to them. `x[:, t]` may be two nodes."""
    node, output = node.next_functions[0]
    while node.name() == "SliceBackward0":
        node, output = node.next_functions[0]
    return id(node.variable) if hasattr(node, "variable") else node._sequence_nr(), output
