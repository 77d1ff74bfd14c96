"""Find a backward pass that fills a whole gradient for each of many slices of one tensor."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_SMALL, _MATTERS, _TIMES = 2**14, 2**25, 32  # bytes of one gradient, of them all, and the excess
_SLICES = ("SelectBackward0", "SliceBackward0")


@dataclass
class _Sliced:
    size: int  # bytes
    node: int  # the number of one slice's node
    line: Line | None
    slices: int = 0
    used: int = 0  # bytes of them all


def install(watch: Watch) -> None:
    aten, next_node = torch.ops.aten, torch._C._autograd._get_sequence_nr
    sent: dict[tuple[Any, ...], _Sliced] = {}
    layers: deque[list[Any]] = deque(maxlen=256)  # each RNN call's nodes, from and to, and line
    unplaced: set[Line] = set()  # calls of backward that stand in for a line that slices

    def sliced(part: Tensor, x: Tensor, *where: object) -> None:
        if x.requires_grad and x.layout == torch.strided and x.nbytes >= _SMALL:
            watch.keep_forward_line()

    @cache  # Slicing is too common to watch in a program that has had no hit.
    def watch_slicing() -> None:
        watch.operator(aten.select.int, aten.slice.Tensor)(sliced)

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
                if key not in sent:
                    sent[key] = _Sliced(whole.nbytes, node._sequence_nr(), watch.forward_line())
                sent[key].slices += 1
                sent[key].used += part.nbytes

    @watch.after(torch.autograd, "_engine_run_backward")
    def backward_ends(*args: object, **kwargs: object) -> None:
        worst: dict[Any, tuple[int, str]] = {}
        while sent and torch._C._current_graph_task_id() == -1:  # not in a checkpoint's own pass
            (shape, *_), x = sent.popitem()
            if (written := x.slices * x.size) > max(_MATTERS, _TIMES * max(x.size, x.used)):
                line = next((at for first, end, at in layers if first <= x.node < end), x.line)
                seen = (
                    f"the backward pass filled {written / 2**20:,.0f} MiB for {x.slices:,} slices "
                    f"of one tensor of {x.size / 2**20:,.2f} MiB and shape {tuple(shape)}"
                )
                worst[line] = max(worst.get(line, (0, "")), (written, seen))
        for line, (_, seen) in worst.items():
            watch.suspect(lambda: seen, at=line)  # noqa: B023
            if line is None:
                unplaced.add(watch.line())
                watch_slicing()
            elif None not in worst and (here := watch.line()) in unplaced:
                unplaced.remove(here)
                watch.move_hit(here, line)


def _source(node: Any) -> tuple[int, int]:
    """Tell sliced tensors apart, without a reference to them. `x[:, t]` may be two nodes."""
    node, output = node.next_functions[0]
    while node.name() == "SliceBackward0":
        node, output = node.next_functions[0]
    return id(node.variable) if hasattr(node, "variable") else node._sequence_nr(), output
