"""A trunc_normal_ without outliers, in any floating dtype."""

import torch


def trunc_normal_(
    tensor: torch.Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """`torch.nn.init.trunc_normal_`, drawn in float32 or better, and with no far-off bound.

    No value is more than 6 `std` from the likeliest one. That leaves out two draws in a billion.
    """
    if not std > 0:
        raise ValueError(f"std must be positive, and is {std}.")
    likeliest = min(max(mean, a), b)
    if abs(likeliest - mean) > 3 * std:  # the old method runs out of digits, and returns a bound
        raise ValueError(f"the bounds {a} and {b} are more than 3 std from the mean, {mean}.")
    a, b = max(a, likeliest - 6 * std), min(b, likeliest + 6 * std)
    with torch.no_grad():
        wide = tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor
        torch.nn.init.trunc_normal_(wide, mean, std, a, b, generator)
        return tensor.copy_(wide)
