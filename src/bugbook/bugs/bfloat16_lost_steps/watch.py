"""Find a 16-bit parameter that loses most of its steps to rounding."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_HALVES = (torch.bfloat16, torch.float16)
# Others may round at random or carry a remainder, and rightly leave most weights as they were.
_PLAIN = ("torch.optim.adam", "torch.optim.adamw", "torch.optim.sgd")
_PARAMETERS, _ELEMENTS = 16, 256  # to sample
_FIRST, _THEN_EVERY = 8, 64  # steps
_MATTERS, _ENOUGH = 0.5, 32  # the share that is lost, and the updates that it is judged on


@dataclass
class _Run:
    rate: float | None = None
    steps: int = 0
    samples: list[tuple[dict[str, Any], Tensor, Tensor, Tensor]] = field(default_factory=list)
    totals: dict[Tensor, Tensor] = field(default_factory=dict)  # distance lost and asked; updates


def install(watch: Watch) -> None:
    runs: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()

    @watch.optimizer_step()
    def before(optimizer: Any) -> None:
        module = type(optimizer).step.__module__
        if module not in _PLAIN and not module.startswith("bugbook.bugs."):
            return
        run = runs.get(optimizer) or runs.setdefault(optimizer, _Run())
        rates = (group["lr"] for group in optimizer.param_groups)
        last, run.rate = run.rate, sum(float(r) for r in rates if getattr(r, "is_cpu", True))
        run.samples = []
        if last is None or run.rate > last:  # a warm-up's steps are meant to do little
            return
        run.steps += 1
        capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if (run.steps <= _FIRST or run.steps % _THEN_EVERY == 0) and not capturing:
            for group, param in _chosen(optimizer):
                size = _local(param).numel()
                count = min(size, _ELEMENTS)
                places = torch.arange(count, device=param.device) * (size - 1) // max(count - 1, 1)
                run.samples.append((group, param, places, _local(param).take(places)))

    @watch.after_optimizer_step()
    def after(optimizer: Any) -> None:
        if not (run := runs.get(optimizer)) or not run.samples:
            return
        for group, param, places, old in run.samples:
            if (asked := _asked(group, optimizer.state.get(param, {}), param, places)) is None:
                continue
            # Leave out what float32 would lose too, and a step that GradScaler skipped.
            counts = asked.isfinite() & (asked > old.float().abs() * 2**-23)
            if (found_inf := getattr(optimizer, "found_inf", None)) is not None:
                counts &= torch.as_tensor(found_inf).to(counts.device, non_blocking=True) == 0
            asked = asked.where(counts, 0) * (1 if run.steps <= _FIRST else _THEN_EVERY)
            lost = asked * (_local(param).take(places) == old)
            sums = torch.stack([lost, asked, counts]).sum(1)
            run.totals[param] = run.totals.get(param, 0) + sums
        run.samples = []
        if run.steps > 1:
            for device in {sums.device for sums in run.totals.values()}:
                _judge(watch, {p: sums for p, sums in run.totals.items() if sums.device == device})


def _judge(watch: Watch, totals: dict[Tensor, Tensor]) -> None:
    lost, asked, updates = torch.stack(list(totals.values())).unbind(1)
    shares = (lost / asked).where(updates >= _ENOUGH, 0)

    def harm(count: int) -> str:
        worst = list(totals)[int(shares.argmax())]
        return (
            f"{count} of {len(totals)} sampled 16-bit parameters lost over half of their updates "
            f"to rounding. One of shape {tuple(worst.shape)} in {worst.dtype} lost "
            f"{shares.max():.0%} of the distance that it was to move"
        )

    watch.if_nonzero(
        (shares > _MATTERS).sum(), lambda count, line: watch.suspect(lambda: harm(count), at=line)
    )


def _chosen(optimizer: Any) -> list[tuple[dict[str, Any], Tensor]]:
    halves = [
        (group, param)
        for group in optimizer.param_groups
        for param in group["params"]
        if param.dtype in _HALVES and param.requires_grad and _local(param).numel()
    ]
    halves.sort(key=lambda pair: pair[1].ndim)  # so that norms' gains and matrices are both met
    return halves[:: len(halves) // _PARAMETERS + 1]


def _asked(group: dict[str, Any], state: Any, param: Tensor, places: Tensor) -> Tensor | None:
    """The size of the step just taken, but for weight decay. None if that cannot be told."""
    if param.grad is None or param.grad.is_sparse or param.is_meta:
        return None

    def sample(tensor: Tensor) -> Tensor:
        return _local(tensor).take(places).float()

    rate: float | Tensor = group["lr"]
    if "betas" not in group:
        momentum = state.get("momentum_buffer")
        return rate * sample(param.grad if momentum is None else momentum).abs()
    if "exp_avg" not in state or state["exp_avg"].dtype != param.dtype:  # it works in float32
        return None
    first, second = (1 - beta ** state["step"] for beta in group["betas"])
    squares = sample(state.get("max_exp_avg_sq", state["exp_avg_sq"])) / second
    average = sample(state["exp_avg"]).abs().div(first)
    return rate * average.div(squares.sqrt() + group["eps"])


def _local(tensor: Tensor) -> Tensor:
    """A DTensor's own shard, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor).detach()
