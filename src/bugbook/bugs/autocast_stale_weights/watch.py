"""Find a forward pass that used autocast's copy of a weight from before the optimizer's step."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch


def install(watch: Watch) -> None:
    last = threading.local()  # as are the cache and the numbers of autograd's nodes

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        casting = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        last.step = None
        if casting and torch.is_autocast_cache_enabled():
            groups = [
                group
                for group in optimizer.param_groups
                if torch.is_tensor(group.get("lr")) or group.get("lr") != 0
            ]
            weights = {id(p) for group in groups for p in group["params"] if p.grad is not None}
            last.step = torch._C._autograd._get_sequence_nr(), weights, watch.line()

    @watch.before(torch.autograd, "_engine_run_backward")
    def backward(outputs: Sequence[Any], *args: object, **kwargs: object) -> None:
        if getattr(last, "step", None):
            number, weights, line = last.step
            watch.suspect(lambda: _stale(outputs, number, weights), at=line)


def _stale(outputs: Sequence[Any], step: int, weights: set[int]) -> str | None:
    stale = {}
    for node in _older_inputs(outputs, step):
        copies = getattr(node, "_input_metadata", ())  # not in the oldest releases
        if node.name() == "ToCopyBackward0" and all(x.dtype.itemsize == 2 for x in copies):
            weight = getattr(node.next_functions[0][0], "variable", None)
            if weight is not None and id(weight) in weights:
                stale[id(weight)] = weight.numel()
    if not stale:
        return None
    return (
        f"the next forward pass ignored this step for {len(stale):,} of {len(weights):,} "
        f"parameters ({sum(stale.values()):,} elements), and used autocast's older copies"
    )


def _older_inputs(outputs: Sequence[Any], step: int) -> Iterator[Any]:
    """The nodes from before the step that feed a node from after it."""
    todo, seen = [getattr(output, "grad_fn", None) for output in outputs], set()
    while todo:
        node = todo.pop()
        if node is not None and node not in seen and node._sequence_nr() >= step:
            seen.add(node)
            parents = [parent for parent, _ in node.next_functions if parent is not None]
            yield from (parent for parent in parents if parent._sequence_nr() < step)
            todo += parents
