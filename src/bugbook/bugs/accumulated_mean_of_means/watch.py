"""Find a step that gave equal weight to the mean losses of unequal micro-batches."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Hashable
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_MEAN = 1  # at::Reduction::Mean
_MATTERS = 0.05  # of the step's weight
_MOST_KEPT, _MOST_NODES = 4096, 200
aten = torch.ops.aten


class _Piece(NamedTuple):
    """One mean loss in one backward pass."""

    parameter: int  # the id of one that it trains
    role: Hashable  # the same for one loss in each turn of a loop, and not for another task's
    line: Line
    scale: Tensor  # the gradient that reached it
    divisor: Tensor  # its count of labels, or their weight
    positions: int


def install(watch: Watch) -> None:
    pieces: list[_Piece] = []  # since the last step
    turns: Counter[Hashable] = Counter()  # of each line, in this backward pass
    caller: Hashable = None  # of this backward pass, if it accumulates
    in_use = False

    @watch.operator(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
    def forward(result: Any, x: Any, target: Any, weight: Any, reduction: int, *_: Any) -> None:
        nonlocal in_use
        if reduction == _MEAN:
            in_use = True
            watch.keep_forward_line()

    @watch.before(torch.autograd, "_engine_run_backward")
    def begin(*args: object, accumulate_grad: bool = False, **kwargs: object) -> None:
        nonlocal caller
        if in_use and torch._C._current_graph_task_id() == -1:  # not a checkpoint's inner pass
            turns.clear()
            caller = _own_stack() if accumulate_grad else None

    @watch.operator(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
    def backward(result: Any, scale: Tensor, x: Any, target: Tensor, *rest: Any) -> None:
        _, reduction, _, count = rest
        if reduction != _MEAN or caller is None or not (line := watch.forward_line()):
            return
        if (parameter := _nearest_parameter(torch._C._current_autograd_node())) is None:
            return
        if parameter.grad is None:  # so its earlier gradients were thrown away
            pieces[:] = [piece for piece in pieces if piece.parameter != id(parameter)]
        if len(pieces) >= _MOST_KEPT:
            pieces.clear()
        turns[line] += 1
        role = line, turns[line], caller, id(parameter)
        pieces.append(_Piece(id(parameter), role, line, scale.data, count.data, target.numel()))

    @watch.after_optimizer_step()
    def step(optimizer: object) -> None:
        by_role: dict[Hashable, list[_Piece]] = {}
        while pieces:
            piece = pieces.pop()
            by_role.setdefault(piece.role, []).append(piece)
        for alike in by_role.values():
            if len(alike) > 1:
                _judge(watch, alike)


def _judge(watch: Watch, pieces: list[_Piece]) -> None:
    scales = torch.stack([piece.scale.reshape(()) for piece in pieces]).float()
    counts = torch.stack([piece.divisor for piece in pieces]).float()
    misplaced = (counts / counts.sum() - 1 / len(pieces)).abs().sum() / 2
    hit = (misplaced >= _MATTERS) & ((scales / scales[0] - 1).abs() < 1e-3).all()
    sizes = [piece.positions for piece in pieces]
    if sizes.count(max(sizes)) == len(sizes) - 1 and min(sizes):
        # An epoch's short last batch is no hit by its size alone.
        shares = torch.stack([count / size for count, size in zip(counts, sizes, strict=True)])
        hit &= shares.max() > 1.02 * shares.min()

    def harm() -> str:
        return (
            f"the means of {len(pieces)} micro-batches, with {counts.min():.5g} to "
            f"{counts.max():.5g} labels (or class weight), counted alike, which put "
            f"{misplaced:.0%} of the step's weight on the wrong labels"
        )

    watch.if_nonzero(hit, lambda *_: watch.suspect(harm, at=pieces[0].line))


def _nearest_parameter(loss: Any) -> Tensor | None:
    todo = deque([loss])
    for _ in range(_MOST_NODES):
        if not todo:
            break
        node = todo.popleft()
        if isinstance(leaf := getattr(node, "variable", None), torch.nn.Parameter):
            return leaf
        todo += (parent for parent, _ in node.next_functions if parent is not None)
    return None


def _own_stack() -> Hashable:
    """The lines that led here, but for libraries', which may route a last micro-batch apart."""
    lines = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if "-packages/" not in (file := frame.f_code.co_filename):
            lines.append((file, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)
