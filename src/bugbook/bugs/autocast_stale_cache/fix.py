"""An autocast whose cached copies follow their weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DATA: Any = torch.Tensor.data
_UNTRACKED = {_DATA.__get__, _DATA.__set__, torch.Tensor.detach, torch.detach}


class _ForgetCopies(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # Autograd refuses a write to a weight, so a writer must turn it off or go round it.
        if not torch.is_grad_enabled() or func in _UNTRACKED:
            torch.clear_autocast_cache()
        return result


@contextmanager
def autocast(
    device_type: str,
    dtype: torch.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> Iterator[None]:
    """Like `torch.autocast`, but the block may hold `no_grad` passes and weight updates.

    Calls with gradients share one low-precision copy of each weight, as in torch. Any call without
    gradients, and any use of `.data` or `.detach()`, drops the copies. So inference casts a weight
    at every use, and for that `torch.autocast` is faster.

    It cannot see a write from another thread, or one made with gradients on through an alias that
    was taken before the copy, such as a kept `state_dict()`. For those, pass `cache_enabled=False`.
    """
    with torch.amp.autocast(device_type, dtype, enabled, cache_enabled), _ForgetCopies():
        yield
