"""The same values give the same result in every layout: of an operand, of `out=`, of a gradient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import (
    OTHER_ORDER,
    Difference,
    difference,
    is_inexact,
    is_written,
    values,
)
from bugbook.hunt.cases.errors import headline, is_ordinary_error
from bugbook.hunt.cases.layouts import CONTIGUOUS, LAYOUTS, Layout

TRAITS = {"examples": 7}
OUT, UPSTREAM = "out=", "the upstream gradient"
Target = int | str  # one of the call's tensors, OUT or UPSTREAM


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    filled = [index for index, tensor in enumerate(call.tensors) if tensor.numel()]
    if not filled:
        raise DoesNotApply("it takes no tensor that has elements")
    for example in call.passes():
        targets: list[Target] = [*filled, UPSTREAM if example.backward else OUT]
        for target in targets:
            for layout in LAYOUTS:
                if isinstance(target, str) or layout.fits(call.tensors[target]):
                    yield ev.case(example, place, _probe, _crash_script, target, layout)


@dataclass(frozen=True)
class _Trial:
    call: Call
    changed: tuple[int, ...]  # the tensors that get the layout; none, if the upstream gradient does
    wanted: tuple[int, ...]

    def results(self, change: ev.Change, jitter: ev.Change = lambda x: x) -> list[Any]:
        """The gradients, or else the results."""

        def views(inputs: Sequence[Tensor]) -> list[Tensor]:
            return [jitter(change(t) if i in self.changed else t) for i, t in enumerate(inputs)]

        inputs = ev.forward(self.call).inputs()
        if not self.wanted:
            return values(self.call.apply(views(inputs)))
        upstream = jitter if self.changed else lambda x: jitter(change(x))
        return values(ev.gradients(self.call, inputs, self.wanted, upstream, views))


@lru_cache(maxsize=8)
def _plain_results(trial: _Trial) -> list[Any]:
    return trial.results(ev.as_function(CONTIGUOUS.source))


@lru_cache(maxsize=8)
def _outputs(call: Call) -> list[Any]:
    return call.returned(call.inputs())


@lru_cache(maxsize=8)
def _written(call: Call) -> list[int]:
    inputs = call.inputs()
    call.apply(inputs)
    return [i for i, tensor in enumerate(call.tensors) if is_written(tensor, inputs[i])]


@lru_cache(maxsize=8)
def _with_out(call: Call) -> Call | None:
    outputs = _outputs(call)
    if "out" in call.kwargs or call.state or not all(map(torch.is_tensor, outputs)):
        return None
    outs = tuple(torch.zeros(out.shape, dtype=out.dtype) for out in outputs)
    with_out = call.with_argument("out", outs[0] if len(outs) == 1 else outs)
    return with_out if ev.attempt(with_out.run) else None


def _trial(target: Target, layout: Layout, call: Call) -> _Trial:
    plain, wanted = ev.forward(call), ev.wanted_in(call)
    if target == UPSTREAM:
        outs = filter(is_inexact, [*_outputs(plain), *(call.tensors[i] for i in _written(plain))])
        if not any(out.numel() and layout.fits(out) for out in outs):
            raise DoesNotApply("its outputs cannot take this layout")
        return _Trial(call, (), wanted)
    if isinstance(target, int):
        if not layout.keeps_values and target in _written(plain):
            raise DoesNotApply("a tensor that is written cannot be expanded")
        return _Trial(call, (target,), wanted)
    with_out = _with_out(call) if layout.keeps_values else None
    outs_at = range(len(call.tensors), len(with_out.tensors)) if with_out else ()
    if with_out and (changed := tuple(i for i in outs_at if layout.fits(with_out.tensors[i]))):
        return _Trial(with_out, changed, ())
    raise DoesNotApply("it takes no out= that can have this layout")


def _probe(target: Target, layout: Layout, call: Call) -> None:
    ev.require_not_random(call)
    trial = _trial(target, layout, call)

    def strided(tensor: Tensor) -> Tensor:
        fits = tensor.numel() and layout.fits(tensor)
        return ev.as_function(layout.source)(tensor) if fits else tensor

    def contiguous(tensor: Tensor) -> Tensor:
        return strided(tensor).clone(memory_format=torch.contiguous_format)

    expected = _plain_results(trial) if layout.keeps_values else trial.results(contiguous)
    name = ev.name_of(call, target) if isinstance(target, int) else target
    owner = "an input" if isinstance(target, int) else target
    try:
        differs = difference(trial.results(strided), expected, OTHER_ORDER)
    except Exception as error:
        # A forward pass may refuse a layout. If it takes one, the backward pass must too.
        forward = _Trial(call, trial.changed, ())
        if not (call.backward and is_ordinary_error(error)) or (
            trial.changed and not ev.attempt(lambda: forward.results(strided))
        ):
            raise
        raise Wrong(
            f"the backward pass fails for some strides of {owner}",
            f"fails when {name} is {layout.words}, with {headline(error)}",
            _script(trial, layout),
            Kind.ERROR_ON_VALID,
        ) from error
    if not differs:
        return
    ev.require_stable(trial.call, partial(trial.results, contiguous), expected, differs)
    if call.backward and trial.changed:
        forward = _Trial(call, trial.changed, ())
        if difference(forward.results(strided), forward.results(contiguous), OTHER_ORDER):
            raise DoesNotApply("the forward pass differs already")
    raise Wrong(
        f"the {'gradient' if call.backward else 'result'} depends on the strides of {owner}",
        f"gives {differs.words} when {name} is {layout.words}, and not contiguous",
        _script(trial, layout, differs),
    )


def _script(trial: _Trial, layout: Layout, found: Difference | None = None) -> str:
    call, source = trial.call, layout.source
    views = [f"arg{index} = layout(arg{index})" for index in trial.changed]
    *steps, result = ev.pass_lines(call, trial.wanted, "{}" if views else "layout({})", views)
    if not trial.changed and len(outs := _outputs(ev.forward(call))) > 1:
        ranks = {out.ndim for out in outs if isinstance(out, Tensor) and layout.fits(out)}
        source += f" if x.ndim in {sorted(ranks)} else x"
    plain = "lambda x: strided(x).clone(memory_format=torch.contiguous_format)"
    return call.script(
        [
            *ev.define(f"def strided(x):  # {layout.words}", [source]),
            *ev.define("def run(layout):", [*ev.input_lines(call), *steps, result]),
            "",
            f"expected = run({plain})",
            found.check_line("run(strided)", "expected") if found else "run(strided)",
        ]
    )


def _crash_script(target: Target, layout: Layout, call: Call) -> str:
    return _script(_trial(target, layout, call), layout)
