"""First and second derivatives agree with finite differences, wherever the function is smooth."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call, tracked_in
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong, screening
from bugbook.hunt.cases.comparing import (
    is_inexact,
    unit_of,
    widened,
)
from bugbook.hunt.cases.copying import copy_to
from bugbook.hunt.cases.differences import (
    AGREEMENT,
    Mismatch,
    NotSmooth,
    has_structure,
    wrong_slope,
)
from bugbook.hunt.cases.literals import literal

TRAITS = {"examples": 5}
_WEIGHTED = "sum((t * torch.rand(t.shape, dtype=t.dtype).to(t)).sum().real for t in ts)"
_MOST = "(torch.arange(x.numel()) % 7 > 0).view(x.shape).to(x)"  # 1, but 0 at every 7th element


class _Point(NamedTuple):
    """A change to one tensor. A formula that is right at random values often fails after these."""

    words: str
    source: str  # in x
    tensor: int = 0


_AS_GIVEN = _Point("", "x")
_FOR_FLOATS = (
    _Point("holds zeros", f"x * {_MOST}"),
    _Point("holds ones", f"x ** {_MOST}"),
    _Point("is 100 times larger", "x * 100"),
)
_FOR_INTEGERS = (_Point("is negative", "-1 - x.abs()"), _Point("is below -200", "-201 - x.abs()"))


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    backward = call.with_backward()
    variables = [
        i for i in backward.tracked if call.tensors[i].numel() and call.tensors[i].itemsize > 1
    ]
    if not variables:
        raise DoesNotApply("it takes no floating-point tensor")
    for index in variables:
        for point in (_AS_GIVEN, *_points(call, index)):
            yield ev.case(backward, place, _probe, _crash_script, index, point)


def _points(call: Call, variable: int) -> Iterator[_Point]:
    for index in call.operands if variable in call.operands else ():
        tensor = call.tensors[index]
        if tensor.dtype in (torch.int32, torch.int64) and _broadcasts(
            tensor, call.tensors[variable]
        ):
            yield from (point._replace(tensor=index) for point in _FOR_INTEGERS)
        elif ev.is_free(call, index) and (index == variable or {index, variable} == {0, 1}):
            points = _FOR_FLOATS[-1:] if has_structure(tensor) else _FOR_FLOATS
            yield from (point._replace(tensor=index) for point in points)


def _broadcasts(a: Tensor, b: Tensor) -> bool:
    return all(1 in (m, n) or m == n for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


@lru_cache(maxsize=8)
def _in_double(call: Call) -> Call:
    wide = [copy_to(t, "cpu", widened(t).dtype) if is_inexact(t) else t for t in call.tensors]
    double = ev.forward(call.with_tensors(wide))
    return double if ev.attempt(double.run) else ev.forward(call)


@lru_cache(maxsize=8)
def _holds_numbers(call: Call, index: int) -> bool:
    """Integers that floats can replace are no indices, and so may take any value."""
    floats = [t.float() if i == index else t for i, t in enumerate(call.tensors)]
    with screening():
        return bool(ev.attempt(call.with_tensors(floats).on("cpu").run))


@lru_cache(maxsize=8)
def _units(call: Call, tracked: tuple[int, ...]) -> list[float]:
    """The scale of each output, if one is so small that a sum would hide its slope."""
    inputs = [t.requires_grad_(i in tracked).clone() for i, t in enumerate(call.inputs())]
    units = [unit_of(out) for out in tracked_in(call.apply(inputs))]
    return units if min(units, default=1) < 1 else []


@dataclass(frozen=True)
class _Scalar:
    """A number that depends on one tensor: a weighted sum of the outputs, or of their gradients."""

    call: Call
    index: int
    point: _Point
    inner: tuple[int, ...] = ()  # the tensors of those gradients
    drawn: tuple[Tensor, ...] = ()  # in place of the call's own tensors

    @cached_property
    def inputs(self) -> list[Tensor]:
        call = self.call.with_tensors(self.drawn) if self.drawn else self.call
        inputs, change = call.inputs(), ev.as_function(self.point.source)
        return [change(t) if i == self.point.tensor else t for i, t in enumerate(inputs)]

    def __call__(self, x: Tensor) -> Tensor:
        inputs = [tensor.clone() for tensor in self.inputs]
        inputs[self.index] = x.requires_grad_().clone()  # it may work in place
        leaves = [x if i == self.index else inputs[i].requires_grad_() for i in self.inner]
        weighted = ev.as_function(_WEIGHTED, "ts")
        outs = tracked_in(self.call.apply(inputs))
        if not outs or any(out.dtype == torch.complex32 or out.itemsize == 1 for out in outs):
            raise DoesNotApply("it has no derivative that can be summed")
        if units := _units(self.call, (self.index, *self.inner)):
            outs = [out / unit for out, unit in zip(outs, units, strict=False)]
        if self.inner:
            # Squared, so that the upstream gradient depends on x, as it does in a network.
            grads = ev.grad([(weighted(outs) + 1) ** 2], leaves, create_graph=True)
            outs = [grad for grad in grads if grad is not None]
        return torch.as_tensor(weighted(outs))

    def lines(self) -> list[str]:
        """Defines `f`, and `x` at the point."""
        own = f"arg{self.index}"
        seed, *made = ev.input_lines(self.call)
        if self.point != _AS_GIVEN:
            name = f"arg{self.point.tensor}"
            made += [f"{name} = (lambda x: {self.point.source})({name})  # {self.point.words}"]
        names = [f"arg{i}.clone()" for i in range(len(self.call.tensors))]
        names[self.index] = "x.requires_grad_().clone()"
        leaves = ["x" if i == self.index else f"arg{i}" for i in self.inner]
        made += [f"{leaf}.requires_grad_()" for leaf in leaves if leaf != "x"]
        body = [seed, *self.call.tracked_lines(names)]
        if units := _units(self.call, (self.index, *self.inner)):
            body += [f"outs = [out / unit for out, unit in zip(outs, {units})]"]
        if self.inner:
            options = f"[{', '.join(leaves)}], create_graph=True, allow_unused=True"
            body += [f"grads = torch.autograd.grad((weighted(outs) + 1) ** 2, {options})"]
            body += ["outs = [grad for grad in grads if grad is not None]"]
        return [
            *ev.define("def weighted(ts):  # a random sum of all their elements", [_WEIGHTED]),
            *ev.define("def f(x):", [*body, "weighted(outs)"]),
            "",
            seed,
            *made,
            f"x = {own}.clone(memory_format=torch.contiguous_format)",
        ]


@lru_cache(maxsize=8)
def _runs_on_a_copy(call: Call, index: int) -> bool:
    def on_copies(inputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.clone() for tensor in inputs]

    inputs = ev.forward(call).inputs()
    return bool(ev.attempt(lambda: ev.gradients(call, inputs, [index], views=on_copies)))


def _orders(index: int, point: _Point, example: Call) -> Iterator[_Scalar]:
    first = _Scalar(_in_double(example), index, point)
    yield first
    # At a changed point, another tensor's gradient may sit at a kink.
    if point == _AS_GIVEN:
        yield replace(first, inner=tuple(sorted({*ev.differentiable(example), index})))
    elif point.tensor == index:
        yield replace(first, inner=(index,))


def _probe(index: int, point: _Point, example: Call) -> None:
    integers = point != _AS_GIVEN and not is_inexact(example.tensors[point.tensor])
    if integers and not _holds_numbers(ev.forward(example), point.tensor):
        raise DoesNotApply("its integers are indices")
    # One that works in place has a derivative only for a copy, which is what it gets here.
    if index not in ev.differentiable(example) and not _runs_on_a_copy(example, index):
        raise DoesNotApply("it has no derivative")
    first, *second = _orders(index, point, example)
    try:
        if found := _mismatch(first):
            raise _wrong(*found)
    except NotSmooth:
        raise DoesNotApply("it is not smooth and finite at the points tried") from None
    for f in second:
        with suppress(NotSmooth, DoesNotApply):
            found = ev.attempt(partial(_mismatch, f))  # a second derivative may be refused
            # A wrong gradient has a wrong derivative too, and one finding says enough.
            if found and not _mismatch(replace(first, point=_AS_GIVEN)):
                raise _wrong(*found)


def _mismatch(f: _Scalar) -> tuple[_Scalar, Mismatch] | None:
    def of(f: _Scalar) -> tuple[_Scalar, Mismatch] | None:
        mismatch = wrong_slope(f, f.inputs[f.index].contiguous(), exact_zero_counts=not f.inner)
        return (f, mismatch) if mismatch else None

    if found := of(f):
        # A script draws large tensors anew, so it has to name an element that is wrong in those.
        names: dict[str, Any] = {"torch": torch}
        exec("\n".join(ev.input_lines(f.call.on("cpu"))), names)
        drawn = [names[f"arg{index}"] for index in range(len(f.call.tensors))]
        with suppress(NotSmooth):
            again = ev.attempt(partial(of, replace(f, drawn=tuple(drawn))))
            found = again or found
    return found


def _wrong(f: _Scalar, mismatch: Mismatch) -> Wrong:
    x = f.inputs[f.index]
    order = "second derivative" if f.inner else "gradient"
    name, point = ev.name_of(f.call, f.index), f.point
    when = f", when {ev.name_of(f.call, point.tensor)} {point.words}" if point.words else ""
    grad = f"x.grad.to_dense().flatten()[{mismatch.element}]"
    if mismatch.sign != 1:
        grad = f"({grad}.conj() * {literal(mismatch.sign)}).real"
    lines = [
        "step = torch.zeros_like(x)",
        f"step.view(-1)[{mismatch.element}] = {literal(mismatch.step * mismatch.sign)}",
        f"numeric = (f(x + step) - f(x - step)).item() / {2 * mismatch.step}",
        "f(x).backward()",
        f"autograd = 0 if x.grad is None else {grad}.item()",
        'message = f"autograd gives {autograd}, and finite differences give {numeric}"',
        f"assert abs(autograd - numeric) <= {AGREEMENT} * abs(numeric), message",
    ]
    return Wrong(
        f"the {order} is {'wrong' if math.isfinite(mismatch.autograd) else 'not finite'}",
        f"gives a {order} of {mismatch.autograd:.4g} where finite differences give "
        f"{mismatch.numeric:.4g}, for the value {x.flatten()[mismatch.element] + 0:.4g} "
        f"in {name}{when}",
        f.call.script([*f.lines(), *lines]),
    )


def _crash_script(index: int, point: _Point, example: Call) -> str:
    *_, f = _orders(index, point, example)
    return f.call.script([*f.lines(), "f(x).backward()"])
