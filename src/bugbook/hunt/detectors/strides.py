"""The same values give the same result in every layout: of an operand, of `out=`, of a gradient."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import OTHER_ORDER, difference, is_written, values
from bugbook.hunt.cases.errors import headline, is_ordinary_error
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import (
    attempt,
    guarded_case,
    require_not_random,
    with_working_gradients,
)
from bugbook.hunt.cases.layouts import CONTIGUOUS, LAYOUTS, Layout
from bugbook.hunt.cases.literals import Lambda
from bugbook.hunt.cases.passes import Change, Op, Pass, changed, random_like, tracked
from bugbook.hunt.cases.rounding import require_stable

TRAITS = {"examples": 7}
OUT, UPSTREAM = "out=", "the upstream gradient"
Target = int | str  # one of the call's tensors, OUT or UPSTREAM


def with_layout(
    op: Op, inputs: list[Tensor], run: Pass, at: Sequence[int], layout: Change
) -> list[Any]:
    """Run a pass, with another layout for the inputs at some indexes."""
    return run(lambda *tensors: op(*changed(tensors, layout, at)), inputs)


def with_upstream_layout(
    op: Op, inputs: list[Tensor], at: Sequence[int], layout: Change
) -> list[Any]:
    """Run the backward pass, with another layout for the upstream gradients at some indexes."""
    leaves, outs = tracked(inputs), tracked(op(*inputs))
    upstream = changed([random_like(out) for out in outs], layout, at)
    return list(torch.autograd.grad(outs, leaves, upstream, allow_unused=True))


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    filled = [index for index, tensor in enumerate(call.tensors) if tensor.numel()]
    if not filled:
        raise DoesNotApply("it takes no tensor that has elements")
    for example in call.passes():
        targets: list[Target] = [*filled, UPSTREAM if example.backward else OUT]
        for target in targets:
            for layout in LAYOUTS:
                if isinstance(target, str) or layout.fits(call.tensors[target]):
                    yield guarded_case(example, place, _probe, _experiments, target, layout)


def _probe(call: Call, target: Target, layout: Layout) -> None:
    require_not_random(call)
    site, dense = _site(call, target, layout), _same_but_contiguous(layout)
    plain, strided = site.given(dense), site.given(layout.change)
    expected = _cached_results(site, dense)
    name = call.name_of(target) if isinstance(target, int) else target
    owner = "an input" if isinstance(target, int) else target
    forward = site._replace(call=call.forward) if call.backward and not site.upstream else None
    try:
        differs = difference(values(strided.run()), expected, OTHER_ORDER)
    except Exception as error:
        if not (call.backward and is_ordinary_error(error)):
            raise
        # A forward pass may refuse a layout. If it takes one, the backward pass must too.
        if forward and not attempt(forward.given(layout.change).run):
            raise
        raise Wrong(
            f"the backward pass fails for some strides of {owner}",
            f"fails when {name} is {layout.words}, with {headline(error)}",
            script(plain, strided),
            Kind.ERROR_ON_VALID,
        ) from error
    if not differs:
        return
    require_stable(plain, expected, differs)
    if forward:
        results = values(forward.given(layout.change).run())
        if difference(results, _cached_results(forward, dense), OTHER_ORDER):
            raise DoesNotApply("the forward pass differs already")
    raise Wrong(
        f"the {'gradient' if call.backward else 'result'} depends on the strides of {owner}",
        f"gives {differs.words} when {name} is {layout.words}, and not contiguous",
        script(expected=plain, actual=strided, check=differs.assertion),
    )


def _experiments(call: Call, target: Target, layout: Layout) -> list[Experiment]:
    site = _site(call, target, layout)
    return [site.given(_same_but_contiguous(layout)), site.given(layout.change)]


def _same_but_contiguous(layout: Layout) -> Lambda:
    if layout.keeps_values:
        return CONTIGUOUS.change
    return Lambda(f"{layout.change}.clone(memory_format=torch.contiguous_format)")


class _Site(NamedTuple):
    """The tensors that get a layout: some of a call's inputs, or of its upstream gradients."""

    call: Call
    at: tuple[int, ...]
    upstream: bool = False

    def given(self, layout: Lambda) -> Experiment:
        call, at = self.call, list(self.at)
        if self.upstream:
            return Experiment(call, with_upstream_layout, at=at, layout=layout)
        return Experiment(call, with_layout, run=call.own_pass, at=at, layout=layout)


def _site(example: Call, target: Target, layout: Layout) -> _Site:
    def fitting(tensors: Sequence[Tensor], first: int = 0) -> tuple[int, ...]:
        return tuple(
            i for i, x in enumerate(tensors) if i >= first and x.numel() and layout.fits(x)
        )

    call = with_working_gradients(example)
    if isinstance(target, int):
        if not layout.keeps_values and target in _written(example.forward):
            raise DoesNotApply("a tensor that is written cannot be expanded")
        return _Site(call, (target,))
    if target == UPSTREAM:
        if at := fitting(_tracked_outputs(call)):
            return _Site(call, at, upstream=True)
        raise DoesNotApply("its outputs cannot take this layout")
    with_out = _with_out(call) if layout.keeps_values else None
    if with_out and (at := fitting(with_out.tensors, len(call.tensors))):
        return _Site(with_out, at)
    raise DoesNotApply("it takes no out= that can have this layout")


@lru_cache(maxsize=8)
def _cached_results(site: _Site, layout: Lambda) -> list[Any]:
    return values(site.given(layout).run())


@lru_cache(maxsize=8)
def _tracked_outputs(call: Call) -> list[Tensor]:
    return [out.detach() for out in tracked(call.op(*call.inputs()))]


@lru_cache(maxsize=8)
def _written(call: Call) -> list[int]:
    inputs = call.inputs()
    call.op(*inputs)
    return [i for i, tensor in enumerate(call.tensors) if is_written(tensor, inputs[i])]


@lru_cache(maxsize=8)
def _with_out(call: Call) -> Call | None:
    outputs = call.returned(call.inputs())
    if "out" in call.kwargs or call.state or not all(map(torch.is_tensor, outputs)):
        return None
    outs = tuple(torch.zeros(out.shape, dtype=out.dtype) for out in outputs)
    with_out = call.with_argument("out", outs[0] if len(outs) == 1 else outs)
    return with_out if attempt(with_out.run) else None
