"""Print the table of planted faults in docs/checking.md: python -m tools.planted_faults"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import bugbook


@torch.library.custom_op("planted::row_sums", mutates_args=())
def row_sums(x: Tensor) -> Tensor:
    """Returns early, without writing its output, when the rows are empty."""
    out = x.new_empty(x.size(0))
    return out.copy_(x.sum(1)) if x.numel() else out


@torch.library.custom_op("planted::reverse", mutates_args=())
def reverse(x: Tensor, dim: int) -> Tensor:
    """Its backward pass takes a negative dim for 0."""
    return x.flip(dim)


@torch.library.custom_op("planted::midpoint", mutates_args=())
def midpoint(a: Tensor, b: Tensor) -> Tensor:
    """Hands a CPU scalar to an operator that asserts on it."""
    return torch.lerp(a, b, 0.5)


@torch.library.custom_op("planted::double", mutates_args=())
def double(x: Tensor) -> Tensor:
    """Allocates on the current GPU."""
    return torch.empty(x.shape, dtype=x.dtype, device=x.device.type).copy_(2 * x)


@torch.library.custom_op("planted::average", mutates_args=())
def average(x: Tensor) -> Tensor:
    """Keeps the input's size in 32 bits."""
    return x.sum() / (ctypes.c_int32(x.nbytes).value // x.itemsize)


@torch.library.custom_op("planted::triple", mutates_args=())
def triple(x: Tensor) -> Tensor:
    """Its gradient is always wrong."""
    return 3 * x


@torch.library.custom_op("planted::negate", mutates_args=())
def negate(x: Tensor) -> Tensor:
    """Its fake implementation gives the wrong shape."""
    return -x


@torch.library.custom_op("planted::halve", mutates_args=())
def halve(x: Tensor) -> Tensor:
    """Reads its input's memory as if it were contiguous."""
    return x.as_strided(x.shape, x.new_empty(x.shape).stride()) / 2


@torch.library.custom_op("planted::increment", mutates_args=())
def increment(x: Tensor) -> Tensor:
    """Writes to its input unless it had to copy it, as it does for float64."""
    values = x.detach().float().numpy(force=True)
    values += 1
    return torch.tensor(values).to(x) if x.dtype == torch.float32 else x + 1


@torch.library.custom_op("planted::variance", mutates_args=())
def variance(x: Tensor) -> Tensor:
    """Subtracts two large numbers that are nearly equal."""
    return x.square().mean() - x.mean().square()


@torch.library.custom_op("planted::running_sums", mutates_args=())
def running_sums(x: Tensor) -> Tensor:
    """Its backward pass builds a square matrix."""
    return x.cumsum(-1)


def running_sums_backward(ctx: Any, g: Tensor) -> Any:
    return g @ g.new_ones(g.size(-1), g.size(-1)).tril()


def variance_backward(ctx: Any, g: Tensor) -> Any:
    return 2 * g * (ctx.last - ctx.last.mean()) / ctx.last.numel()


def register(op: Any, fake: Callable[..., Any], backward: Callable[..., Any]) -> None:
    op.register_fake(fake)
    op.register_autograd(backward, setup_context=remember)


def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape, ctx.last = inputs[0].shape, inputs[-1]


register(row_sums, lambda x: x.new_empty(x.size(0)), lambda ctx, g: g[:, None].expand(ctx.shape))
register(reverse, lambda x, dim: x.clone(), lambda ctx, g: (g.flip(max(ctx.last, 0)), None))
register(midpoint, lambda a, b: a + b, lambda ctx, g: (g / 2, g / 2))
register(double, lambda x: x.clone(), lambda ctx, g: 2 * g)
register(average, lambda x: x.sum(), lambda ctx, g: g.expand(ctx.shape) / ctx.last.numel())
register(halve, lambda x: x.new_empty(x.shape), lambda ctx, g: g / 2)
register(increment, lambda x: x.clone(), lambda ctx, g: g)
register(variance, lambda x: x.sum(), variance_backward)
register(running_sums, lambda x: x.clone(), running_sums_backward)
register(triple, lambda x: x.clone(), lambda ctx, g: 2 * g)
register(negate, lambda x: x.sum(), lambda ctx, g: -g)


def verdict(checker: Callable[..., Any], op: Any, args: tuple[Any, ...]) -> str:
    try:
        checker(op, args)
    except Exception:
        return "caught"
    return "passed"


def main() -> None:
    torch.manual_seed(0)
    x, y = (torch.randn(2, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    print("| Operator | `opcheck` | `gradcheck` | `check` |\n|---|---|---|---|")
    others = {reverse: (1,), midpoint: (y,)}
    first = (row_sums, reverse, midpoint, double, average)
    for op in (*first, halve, increment, variance, running_sums, triple, negate):
        args = (x, *others.get(op, ()))
        report = bugbook.check(op, *args, detectors=["large-index"] if op is average else "all")
        found = ", ".join(sorted({f"`{finding.detector}`" for finding in report})) or "passed"
        theirs = [verdict(c, op, args) for c in (torch.library.opcheck, torch.autograd.gradcheck)]
        print(f"| {op._name} | {' | '.join(theirs)} | {found} |", flush=True)


if __name__ == "__main__":
    main()
