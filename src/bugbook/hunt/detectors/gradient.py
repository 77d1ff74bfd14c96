"""First and second derivatives agree with finite differences, wherever the function is smooth."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import is_inexact, unit_of, widened
from bugbook.hunt.cases.copying import copy_to
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import (
    attempt,
    differentiable,
    guarded_case,
    may_replace_values,
    screening,
)
from bugbook.hunt.cases.literals import Lambda, tensor_literal
from bugbook.hunt.cases.passes import Op, backward_pass, changed, tracked
from bugbook.hunt.cases.slopes import AGREEMENT, Mismatch, NotSmooth, has_structure, wrong_slope

TRAITS = {"examples": 5}
Scalar = Callable[[Op, list[Tensor], Sequence[float]], Tensor]


def random_sum(tensors: Sequence[Tensor]) -> Tensor:
    sums = ((x * torch.rand(x.shape, dtype=x.dtype).to(x)).sum().real for x in tensors)
    return torch.as_tensor(sum(sums))


def sum_of_outputs(op: Op, inputs: list[Tensor], units: Sequence[float]) -> Tensor:
    outs = tracked(op(*(x.clone() for x in inputs)))  # it may work in place
    return random_sum([out / units[i] for i, out in enumerate(outs)] if units else outs)


def sum_of_gradients(op: Op, inputs: list[Tensor], units: Sequence[float]) -> Tensor:
    # Squared, so that the upstream gradient depends on the inputs, as it does in a network.
    loss = (sum_of_outputs(op, inputs, units) + 1) ** 2
    grads = torch.autograd.grad(loss, tracked(inputs), create_graph=True, allow_unused=True)
    return random_sum([grad for grad in grads if grad is not None])


def two_slopes(
    op: Op,
    inputs: list[Tensor],
    f: Scalar,
    index: int,
    element: int,
    step: Any,  # a float, or a complex number for a complex input
    units: Sequence[float] = (),
) -> tuple[float, float]:
    """The slope of f for one element of one input: by autograd, and by finite differences."""

    def at(x: Tensor) -> Tensor:
        return f(op, [*inputs[:index], x.requires_grad_(), *inputs[index + 1 :]], units)

    x = inputs[index].detach().contiguous()
    change = torch.zeros_like(x)
    change.view(-1)[element] = step
    numeric = (at(x + change) - at(x - change)).item() / (2 * abs(step))
    at(x).backward()
    grad = 0 if x.grad is None else x.grad.to_dense().flatten()[element].item()
    return (grad.conjugate() * step).real / abs(step), numeric


_CHECK = f"""\
autograd, numeric = slopes
message = f"autograd gives {{autograd}}, and finite differences give {{numeric}}"
assert abs(autograd - numeric) <= {AGREEMENT} * abs(numeric), message"""


class _Point(NamedTuple):
    """A change to one tensor. A formula that is right at random values often fails after these."""

    words: str
    change: Lambda
    tensor: int = 0


_MOST = "(torch.arange(x.numel()) % 7 > 0).view(x.shape).to(x)"  # 1, but 0 at every 7th element
_AS_GIVEN = _Point("", Lambda("lambda x: x"))
_FOR_FLOATS = (
    _Point("holds zeros", Lambda(f"lambda x: x * {_MOST}")),
    _Point("holds ones", Lambda(f"lambda x: x ** {_MOST}")),
    _Point("is 100 times larger", Lambda("lambda x: x * 100")),
)
_FOR_INTEGERS = (
    _Point("is negative", Lambda("lambda x: -1 - x.abs()")),
    _Point("is below -200", Lambda("lambda x: -201 - x.abs()")),
)


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    backward = call.with_backward()
    variables = [
        i for i in backward.tracked if call.tensors[i].numel() and call.tensors[i].itemsize > 1
    ]
    if not variables:
        raise DoesNotApply("it takes no floating-point tensor")
    for index in variables:
        for point in (_AS_GIVEN, *_points(call, index)):
            yield guarded_case(backward, place, _probe, _experiments, index, point)


def _points(call: Call, variable: int) -> Iterator[_Point]:
    for index in call.operands if variable in call.operands else ():
        tensor = call.tensors[index]
        integers = tensor.dtype in (torch.int32, torch.int64)
        if integers and _broadcasts(tensor, call.tensors[variable]):
            yield from (point._replace(tensor=index) for point in _FOR_INTEGERS)
        elif may_replace_values(call, index) and (index == variable or {index, variable} == {0, 1}):
            points = _FOR_FLOATS[-1:] if has_structure(tensor) else _FOR_FLOATS
            yield from (point._replace(tensor=index) for point in points)


def _broadcasts(a: Tensor, b: Tensor) -> bool:
    return all(1 in (m, n) or m == n for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


def _probe(example: Call, index: int, point: _Point) -> None:
    integers = point != _AS_GIVEN and not is_inexact(example.tensors[point.tensor])
    if integers and not _holds_numbers(example.forward, point.tensor):
        raise DoesNotApply("its integers are indices")
    # One that works in place has a derivative only for a copy, which is what it gets here.
    if index not in differentiable(example) and not _runs_on_a_copy(example, index):
        raise DoesNotApply("it has no derivative")
    first, *second = _derivatives(example, index, point)
    try:
        if found := first.mismatch():
            raise _wrong(first, found)
    except NotSmooth:
        raise DoesNotApply("it is not smooth and finite at the points tried") from None
    for derivative in second:
        with suppress(NotSmooth, DoesNotApply):
            found = attempt(derivative.mismatch)  # a second derivative may be refused
            # A wrong gradient has a wrong derivative too, and one finding says enough.
            if found and not replace(first, point=_AS_GIVEN).mismatch():
                raise _wrong(derivative, found)


def _experiments(example: Call, index: int, point: _Point) -> list[Experiment]:
    *_, last = _derivatives(example, index, point)
    return [last.experiment(element=0, step=1e-6)]


@dataclass(frozen=True)
class _Derivative:
    """That of `f` for the call's tensor at `index`, once the point has changed the inputs."""

    call: Call
    f: Scalar
    index: int
    point: _Point

    def mismatch(self, inputs: list[Tensor] | None = None) -> Mismatch | None:
        """At these inputs, or else at the point."""
        index, units = self.index, _units(self.call)
        given = inputs or changed(self.call.inputs(), self.point.change, [self.point.tensor])

        def at(x: Tensor) -> Tensor:
            return self.f(
                self._op, [*given[:index], x.requires_grad_(), *given[index + 1 :]], units
            )

        x = given[index].detach().contiguous()
        return wrong_slope(at, x, exact_zero_counts=self.f is sum_of_outputs)

    def _op(self, *inputs: Tensor) -> list[Any]:
        outs = tracked(self.call.op(*inputs))
        if not outs or any(out.dtype == torch.complex32 or out.itemsize == 1 for out in outs):
            raise DoesNotApply("it has no derivative that can be summed")
        return outs

    def as_in_a_script(self) -> Call:
        """The call at the point. A script draws long tensors anew, and so does this."""
        sources = {i: tensor_literal(x, "cpu") for i, x in enumerate(self.call.tensors)}
        if self.point != _AS_GIVEN:
            sources[self.point.tensor] = f"({self.point.change})({sources[self.point.tensor]})"
        return self.call.drawn(sources)

    def experiment(self, element: int, step: complex) -> Experiment:
        options = {"f": self.f, "index": self.index, "element": element, "step": step}
        if units := _units(self.call):
            options["units"] = units
        return Experiment(self.as_in_a_script(), two_slopes, **options)


def _derivatives(example: Call, index: int, point: _Point) -> Iterator[_Derivative]:
    """The first, and then the second where that is safe to judge."""
    first = _Derivative(_in_double(example, (index,)), sum_of_outputs, index, point)
    yield first
    # At a changed point, another tensor's gradient may sit at a kink.
    if point == _AS_GIVEN:
        every = tuple(sorted({*differentiable(example), index}))
        yield replace(first, call=_in_double(example, every), f=sum_of_gradients)
    elif point.tensor == index:
        yield replace(first, f=sum_of_gradients)


def _wrong(derivative: _Derivative, mismatch: Mismatch) -> Wrong:
    call, index, point = derivative.call, derivative.index, derivative.point
    tensors = changed(call.tensors, point.change, [point.tensor])
    # The script has to name an element that is wrong in its own inputs.
    drawn = derivative.as_in_a_script()
    with suppress(NotSmooth):
        if again := attempt(partial(derivative.mismatch, drawn.inputs())):
            tensors, mismatch = drawn.tensors, again
    order = "gradient" if derivative.f is sum_of_outputs else "second derivative"
    when = f", when {call.name_of(point.tensor)} {point.words}" if point.words else ""
    slopes = derivative.experiment(mismatch.element, mismatch.step * mismatch.sign)
    return Wrong(
        f"the {order} is {'wrong' if math.isfinite(mismatch.autograd) else 'not finite'}",
        f"gives a {order} of {mismatch.autograd:.4g} where finite differences give "
        f"{mismatch.numeric:.4g}, for the value "
        f"{tensors[index].flatten()[mismatch.element] + 0:.4g} in {call.name_of(index)}{when}",
        script(slopes=slopes, check=_CHECK),
    )


@lru_cache(maxsize=16)
def _in_double(call: Call, wanted: tuple[int, ...]) -> Call:
    """For these gradients, and in float64 if the operator takes that."""
    return _widest(call.forward).with_backward(wanted)


@lru_cache(maxsize=8)
def _widest(call: Call) -> Call:
    wide = [copy_to(t, "cpu", widened(t).dtype) if is_inexact(t) else t for t in call.tensors]
    double = call.with_tensors(wide)
    return double if attempt(double.run) else call


@lru_cache(maxsize=8)
def _holds_numbers(call: Call, index: int) -> bool:
    """Whether floats can replace these integers. Then they are no indices, and may be anything."""
    floats = changed(call.tensors, Tensor.float, [index])
    with screening():
        return bool(attempt(call.with_tensors(floats).on("cpu").run))


@lru_cache(maxsize=8)
def _units(call: Call) -> list[float]:
    """The scale of each output, if one is so small that a sum would hide its slope."""
    units = [unit_of(out) for out in tracked(call.op(*map(Tensor.clone, call.inputs())))]
    return units if min(units, default=1) < 1 else []


@lru_cache(maxsize=8)
def _runs_on_a_copy(call: Call, index: int) -> bool:
    def on_copies(*inputs: Tensor) -> list[Any]:
        return call.op(*map(Tensor.clone, inputs))

    return bool(attempt(partial(backward_pass, on_copies, call.with_backward([index]).inputs())))
