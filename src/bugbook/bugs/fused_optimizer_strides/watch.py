"""Find a fused CPU step whose parameter differs in strides from its gradient or its state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch


def install(watch: Watch) -> None:
    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        for group in optimizer.param_groups:
            for p in group["params"] if group.get("fused") else ():
                others = [p.grad, *optimizer.state.get(p, {}).values()]
                if p.is_cpu and p.grad is not None and any(_differs(p, t) for t in others):
                    watch.suspect(lambda: _misplaced(p, others))  # noqa: B023
                    return


def _differs(p: Tensor, other: object) -> bool:
    if not isinstance(other, Tensor) or other.shape != p.shape or other.stride() == p.stride():
        return False
    return any(
        n > 1 and a != b for n, a, b in zip(p.shape, p.stride(), other.stride(), strict=True)
    )


def _misplaced(p: Tensor, others: list[Any]) -> str:
    other = next(t for t in others if _differs(p, t))
    return (
        f"a parameter of shape {tuple(p.shape)} and strides {p.stride()} was updated from a "
        f"tensor with strides {other.stride()}, so its elements got each other's updates"
    )
