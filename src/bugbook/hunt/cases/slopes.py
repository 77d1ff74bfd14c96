"""Compare autograd's gradient of a scalar function with finite differences, away from kinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bugbook.hunt.cases.case import DoesNotApply

AGREEMENT = 1e-3
_STEPS = (1e-6, 1e-3)  # the second is for an operator that works in float32
_NEGLIGIBLE = 1e-5  # slopes below this lose their digits to cancellation
_HUGE = 1e10  # values past this come from input that no formula was meant for
_MARGIN = 20  # by which a disagreement must pass the finite differences' own error


class NotSmooth(Exception):
    """Finite differences have no one answer here."""


@dataclass(frozen=True)
class Mismatch:
    autograd: float
    numeric: float
    step: float
    element: int = 0  # of the flattened input
    sign: complex = 1  # the step's direction, for a complex input


def wrong_slope(
    f: Callable[[Tensor], Tensor], x: Tensor, exact_zero_counts: bool
) -> Mismatch | None:
    """Find an element of `x` whose gradient is wrong, if there is one.

    One random direction tests all elements at once. Only a mismatch is narrowed down to one.
    """
    leaf = x.clone().requires_grad_()
    if not (value := f(leaf)).requires_grad:
        raise DoesNotApply("it has no derivative")
    if not value.abs() < _HUGE:
        raise NotSmooth
    value.backward()  # unlike autograd.grad, this meets the error of once_differentiable
    grad = torch.zeros_like(x) if leaf.grad is None else leaf.grad.to_dense()
    slopes = _Slopes(f, x, value.detach(), grad, exact_zero_counts)
    generator = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, *x.shape, dtype=x.dtype, generator=generator).to(x)
    if not (whole := slopes.mismatch(first)):
        return None
    # An operator may assume that a matrix is symmetric or triangular, and read half of it.
    kept = [keep for keep in _structures(x) if _has(keep, x) or _has(keep, grad)]
    if any(not slopes.mismatch(keep(first)) for keep in kept):
        return None
    # At a tie, as of a median, each direction has a slope, but the slopes do not add up.
    alone, both = (slopes.central(direction, whole.step) for direction in (second, first + second))
    if abs(both - alone - whole.numeric) > AGREEMENT * (abs(both) + abs(alone)):
        raise NotSmooth
    return slopes.narrowed(first)


def _structures(x: Tensor) -> list[Callable[[Tensor], Tensor]]:
    square = x.ndim > 1 and x.size(-1) == x.size(-2) > 1
    return [lambda m: (m + m.mH) / 2, torch.tril, torch.triu] if square else []


def _has(keep: Callable[[Tensor], Tensor], matrix: Tensor) -> bool:
    return bool(matrix.any()) and torch.allclose(keep(matrix), matrix, rtol=1e-3, atol=1e-5)


def has_structure(x: Tensor) -> bool:
    """Whether it is a symmetric or a triangular matrix, or a batch of them."""
    return any(_has(keep, x) for keep in _structures(x))


@dataclass(frozen=True)
class _Slopes:
    f: Callable[[Tensor], Tensor]
    x: Tensor
    value: Tensor
    grad: Tensor
    exact_zero_counts: bool  # whether a gradient of 0 is wrong however small the true one is

    def _one_sided(self, direction: Tensor, step: float) -> float:
        return (float(self.f(self.x + step * direction).detach()) - float(self.value)) / step

    def central(self, direction: Tensor, step: float) -> float:
        return (self._one_sided(direction, step) + self._one_sided(direction, -step)) / 2

    def mismatch(self, direction: Tensor) -> Mismatch | None:
        autograd = float((self.grad.conj() * direction)[direction != 0].sum().real)
        found: Mismatch | None = None
        for step in _STEPS:
            sides = [self._one_sided(direction, h) for h in (step, -step)]
            numeric = sum(sides) / 2
            gap = abs(autograd - numeric)
            noise = 10 * torch.finfo(self.value.dtype).eps * abs(float(self.value)) / step
            lost = self.exact_zero_counts and autograd == 0
            if gap <= AGREEMENT * abs(numeric) or (max(gap, noise) < _NEGLIGIBLE and not lost):
                return None
            if not any(sides) and step != _STEPS[-1]:
                continue  # the step may have been rounded away
            sides += [self._one_sided(direction, h) for h in (10 * step, -10 * step)]
            error = noise + sum(abs(side - numeric) for side in sides)
            room = gap if math.isfinite(autograd) else max(abs(numeric), 1) / 20
            if _MARGIN * error < room:
                found = found or Mismatch(autograd, numeric, step)
        if not found:
            raise NotSmooth
        return found

    def narrowed(self, direction: Tensor) -> Mismatch:
        def only(elements: range) -> Tensor:
            part, chosen = torch.zeros_like(direction), slice(elements.start, elements.stop)
            part.view(-1)[chosen] = direction.view(-1)[chosen]
            return part

        def is_wrong(elements: range) -> bool:
            try:
                return bool(self.mismatch(only(elements)))
            except NotSmooth:
                return False

        elements = range(direction.numel())
        while len(elements) > 1:
            head, tail = elements[: len(elements) // 2], elements[len(elements) // 2 :]
            elements = head if is_wrong(head) else tail
        unit = direction.view(-1)[elements.start].item()
        sign = unit / abs(unit) if direction.is_complex() else 1
        if not (mismatch := self.mismatch(only(elements) * sign / unit)):
            raise NotSmooth
        return replace(mismatch, element=elements.start, sign=sign)
