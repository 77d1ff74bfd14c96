"""The one comparison of results. Each is judged at its own scale, in a probe and in its script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# By what share of its size a result may differ.
SAME_WORK, OTHER_ORDER, OTHER_ARITHMETIC = 1e-5, 1e-3, 1e-2


@dataclass(frozen=True)
class Difference:
    words: str  # such as "0.67 instead of 0.24"
    position: int | None = None  # of the result, unless their number differs
    tolerance: tuple[float, float] | None = None  # relative and absolute, for numbers
    gap: float = math.inf

    def check_line(self, actual: str, expected: str) -> str:
        """The assertion that fails, given expressions for the two lists of results."""
        if self.position is None:
            return f'assert len({actual}) == len({expected}), "the number of results differs"'
        pair = f"{actual}[{self.position}]", f"{expected}[{self.position}]"
        if self.tolerance is None:
            return f'assert {" == ".join(pair)}, "the results differ"'
        options = "rtol={}, atol={}, equal_nan=True".format(*self.tolerance)
        return f"torch.testing.assert_close({', '.join(pair)}, {options})"

    def shows_in(self, actual: Sequence[Any], expected: Sequence[Any]) -> bool:
        """Whether two other lists differ in the same result, under the same tolerance."""
        if self.position is None or len(actual) != len(expected):
            return len(actual) != len(expected)
        at = self.position
        return bool(_between(actual[at], expected[at], at, 0, self.tolerance))


def values(results: Sequence[Any]) -> list[Any]:
    """With each tensor dense and on the CPU."""
    return [r.detach().cpu().to_dense() if isinstance(r, Tensor) else r for r in results]


def difference(
    actual: Sequence[Any], expected: Sequence[Any], share: float = SAME_WORK
) -> Difference | None:
    """The first of the results that differs by more than rounding."""
    if len(actual) != len(expected):
        return Difference(f"{len(actual)} results instead of {len(expected)}")
    pairs = enumerate(zip(actual, expected, strict=True))
    return next(filter(None, (_between(*pair, at, share) for at, pair in pairs)), None)


def _between(
    ours: Any, theirs: Any, at: int, share: float, tolerance: tuple[float, float] | None = None
) -> Difference | None:
    a, b = as_tensor(ours), as_tensor(theirs)
    tensors = [t for t in (a, b) if isinstance(t, Tensor)]
    if len(tensors) == 1 and (a is None or b is None) and not widened(tensors[0]).any():
        return None  # autograd may leave out a gradient of zeros
    if len(tensors) < 2:
        shown = ("a tensor" if isinstance(r, Tensor) else f"{r!r:.60}" for r in (ours, theirs))
        return Difference(" instead of ".join(shown), at) if tensors or a != b else None
    if a.shape != b.shape:
        return Difference(f"shape {list(a.shape)} instead of {list(b.shape)}", at, (0, 0))
    if a.dtype != b.dtype:
        return Difference(f"{a.dtype} instead of {b.dtype}", at, (0, 0))
    a, b = a.to_dense(), b.to_dense()
    if a.dtype != torch.complex32 and torch.equal(a, b):
        return None
    if is_inexact(b):
        rtol = max(share, min(8 * torch.finfo(b.dtype).eps, 0.1))
        a, b = widened(a), widened(b)
        # Large values that agree exactly, as a mask's -1e9 does, must not hide the others.
        scale = min(largest(b), max(largest(b[a != b]), 1))
        tolerance = tolerance or (float(f"{rtol:.1g}"), float(f"{rtol * scale:.1g}"))
        wrong = ~torch.isclose(a, b, *tolerance, equal_nan=True)
    else:
        tolerance, wrong = (0, 0), a != b
    if not wrong.any():
        return None
    first = int(wrong.flatten().byte().argmax())
    ours, theirs = a.flatten()[first].item(), b.flatten()[first].item()
    digits = next((n for n in (4, 8) if f"{ours:.{n}g}" != f"{theirs:.{n}g}"), 17)
    words = f"{ours:.{digits}g} instead of {theirs:.{digits}g}"
    return Difference(words, at, tolerance, distance(a[wrong], b[wrong]))


def as_tensor(result: Any) -> Any:
    """Python's floats are rounded too. Any other result stays as it is."""
    if isinstance(result, float | complex):
        return torch.tensor(
            result, dtype=torch.double if isinstance(result, float) else torch.cdouble
        )
    return result


def is_inexact(result: Any) -> bool:
    return isinstance(result, Tensor) and (result.is_floating_point() or result.is_complex())


def is_written(before: Tensor, after: Tensor) -> bool:
    old, new = (t.detach().cpu().resolve_conj().resolve_neg().flatten() for t in (before, after))
    return not torch.equal(
        *(t.clone(memory_format=torch.contiguous_format).view(torch.uint8) for t in (old, new))
    )


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def largest(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    return float(widened(tensor).abs().nan_to_num(0, 0).max()) if tensor.numel() else 0.0


def distance(a: Tensor, b: Tensor) -> float:
    if a.shape != b.shape:
        return math.inf
    return float((widened(a) - widened(b)).abs().max().nan_to_num(math.inf, math.inf))


def unit_of(result: Any) -> float:
    """The power of ten of a result in float64 that is small, and more than rounding. Or else 1."""
    size = largest(*values([result])) if is_inexact(result) else 0
    return 10.0 ** round(math.log10(size)) if 1e-13 < size < 1e-2 else 1
