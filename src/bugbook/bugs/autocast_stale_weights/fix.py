"""An autocast that keeps no copies of the weights."""

import torch


def autocast(
    device_type: str,
    dtype: torch.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> torch.amp.autocast:
    """`torch.autocast` with its cache off, whatever `cache_enabled` says.

    So the block may hold `no_grad` passes and any write to a weight. A weight is cast at each use,
    and the backward pass keeps each of those copies. A `torch.autocast` inside the block inherits
    the setting, unless it was made beforehand, as a decorator is: replace that one too.
    """
    return torch.amp.autocast(device_type, dtype, enabled, cache_enabled=False)
