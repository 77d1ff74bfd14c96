"""Compare two lists of results. Each result is judged at its own scale."""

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

    @property
    def assertion(self) -> str:
        """The line of a script that fails, given the lists `actual` and `expected`."""
        if self.position is None:
            return 'assert len(actual) == len(expected), "the number of results differs"'
        ours, theirs = f"actual[{self.position}]", f"expected[{self.position}]"
        if self.tolerance is None:
            return f'assert {ours} == {theirs}, "the results differ"'
        options = "rtol={}, atol={}, equal_nan=True".format(*self.tolerance)
        return f"torch.testing.assert_close({ours}, {theirs}, {options})"

    def shows_in(self, actual: Sequence[Any], expected: Sequence[Any]) -> bool:
        """Whether two other lists differ in the same result, under the same tolerance."""
        if self.position is None or len(actual) != len(expected):
            return len(actual) != len(expected)
        at = self.position
        return bool(_between(actual[at], expected[at], at, 0, self.tolerance))


def values(results: Sequence[Any]) -> list[Any]:
    """The results, with each tensor detached, dense and on the CPU."""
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
    """Turn a Python float or complex into a tensor, so that it gets a tolerance too."""
    if isinstance(result, float | complex):
        return torch.tensor(
            result, dtype=torch.double if isinstance(result, float) else torch.cdouble
        )
    return result


def is_inexact(result: Any) -> bool:
    return isinstance(result, Tensor) and (result.is_floating_point() or result.is_complex())


def bytes_of(x: Tensor) -> Tensor:
    """A copy of a tensor's bytes, in which a NaN equals itself."""
    flat = x.detach().cpu().resolve_conj().resolve_neg().flatten()
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def is_written(before: Tensor, after: Tensor) -> bool:
    return not torch.equal(bytes_of(before), bytes_of(after))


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
    """The power of ten nearest to a small result's size. It is 1 for others, and for mere noise."""
    size = largest(*values([result])) if is_inexact(result) else 0
    return 10.0 ** round(math.log10(size)) if 1e-13 < size < 1e-2 else 1
