"""Under `bugbook dry`, let a training loop log a loss that has no value: it reads as NaN.

An integer or a truth value has no NaN, and would steer the program, so reading one still raises.
So does copying a large tensor, which is more likely a checkpoint than a figure for the log.
"""

import math
import os
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import standin, tensors

ENABLED = bool(os.environ.get("BUGBOOK_DRY_NAN"))
READERS = ("aten::_local_scalar_dense", "aten::copy_")
_MOST_BYTES = 4096


def install() -> None:
    """Have GradScaler step. It would take NaN for an overflow, and allocate no optimizer state."""
    scaler: Any = torch.amp.GradScaler
    step_unless_overflowed = scaler._maybe_opt_step

    def step(self: Any, optimizer: Any, state: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if any(map(_lacks_floats, state["found_inf_per_device"].values())):
            standin.note("scaler-stepped")
            return optimizer.step(*args, **kwargs)
        return step_unless_overflowed(self, optimizer, state, *args, **kwargs)

    scaler._maybe_opt_step = step


def nan_for(args: tuple[Any, ...]) -> float | Tensor | None:
    """The result of `item(x)` or `copy_(target, x)`, if it takes missing floats to the host."""
    if len(args) == 1 and _lacks_floats(args[0]):
        _notice()
        return math.nan
    target = args[0]
    if len(args) > 1 and target.is_cpu and target.is_floating_point() and _lacks_floats(args[1]):
        _notice()
        return target.fill_(math.nan)  # type: ignore[no-any-return]
    return None


def _lacks_floats(x: Any) -> bool:
    if not (isinstance(x, Tensor) and x.is_cuda and tensors.is_dense(x) and x.is_floating_point()):
        return False
    return 0 < x.nbytes <= _MOST_BYTES and tensors.content([x]) == standin.UNKNOWN


@cache
def _notice() -> None:
    standin.note("nan-read")
    print(
        "bugbook: this number comes from tensors too large to compute on a dry GPU, so it and "
        "any others read as NaN. BUGBOOK_DRY_VALUES_GB raises the limit.",
        file=sys.stderr,
    )
