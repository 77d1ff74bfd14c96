"""A compiled optimizer step that a scheduler cannot make recompile."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


def compile_step(optimizer: torch.optim.Optimizer, **options: Any) -> Callable[[], None]:
    """Compile `optimizer.step`, with the learning rates as inputs of the graph.

        step = compile_step(optimizer)  # `options` go to torch.compile
        for batch in batches:
            ...
            step()
            scheduler.step()

    Each group's `lr`, and Adam's or AdamW's first beta, are tensors only while the step runs. So
    schedulers, logs and state dicts see floats, and `group["lr"] = 0.1` is as good as ever.

    The optimizer must accept a tensor `lr`: on the CPU, Adam with `foreach=True` does not, and says
    so. Any other number that changes, such as SGD's `momentum`, may still recompile.
    """
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"expected an optimizer, not {type(optimizer).__name__}")
    names = ("lr", "betas") if isinstance(optimizer, torch.optim.Adam) else ("lr",)
    # Looked up at each call, since a scheduler that is made later wraps `step`.
    compiled = torch.compile(lambda: optimizer.step(), **options)

    @cache  # always the same tensors, since Dynamo may guard on their identity
    def slot(index: int, name: str, device: torch.device) -> Tensor:
        return torch.zeros((), dtype=torch.float64, device=device)

    def use_tensors(index: int, group: dict[str, Any]) -> None:
        if not isinstance(group["lr"], Tensor):
            group["lr"] = slot(index, "lr", torch.device("cpu")).fill_(group["lr"])
        if "betas" in names and group["params"] and not isinstance(group["betas"][0], Tensor):
            first, second = group["betas"]  # no scheduler changes the second
            # On the weights' device, because the traced form of lerp refuses a CPU scalar.
            group["betas"] = slot(index, "beta", group["params"][0].device).fill_(first), second

    def step() -> None:
        groups = optimizer.param_groups
        numbers = [{name: group[name] for name in names} for group in groups]
        try:
            for index, group in enumerate(groups):
                use_tensors(index, group)
            compiled()
        finally:
            for group, own in zip(groups, numbers, strict=True):
                group.update(own)

    return step
