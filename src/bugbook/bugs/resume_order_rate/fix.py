"""Restore an optimizer and its scheduler, so that the run goes on at the rate where it stopped."""

import copy
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


def resume(
    optimizer: Optimizer,
    scheduler: LRScheduler,
    optimizer_state: dict[str, Any],
    scheduler_state: dict[str, Any],
) -> None:
    """Load both states. Since it takes a scheduler, that one's constructor has already run.

    It also undoes the harm of an earlier `optimizer.load_state_dict`. Build any other scheduler of
    this optimizer first too. The checkpoint's rates and schedule replace those that you built with.
    """
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("the scheduler was built for another optimizer")
    if "param_groups" not in optimizer_state or "param_groups" in scheduler_state:
        raise ValueError("expected the optimizer's state dict, and then the scheduler's")
    # The copy spares the checkpoint: CyclicLR takes a key out of the dict that it is given.
    # A warm-up wrapper may have saved its inner scheduler whole, which must drive this optimizer.
    held = (getattr(value, "optimizer", None) for value in scheduler_state.values())
    replaced = {id(old): optimizer for old in held if isinstance(old, Optimizer)}
    scheduler.load_state_dict(copy.deepcopy(scheduler_state, replaced))
    optimizer.load_state_dict(optimizer_state)  # last, so that its rates stand
