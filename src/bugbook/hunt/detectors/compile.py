"""Compiled equals eager, as a float, a size or autocast changes between calls."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple
from unittest import mock

import torch

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import (
    OTHER_ORDER,
    Difference,
    difference,
    values,
)
from bugbook.hunt.cases.errors import headline, is_ordinary_error
from bugbook.hunt.cases.literals import literal
from bugbook.hunt.cases.resizing import TRIAL_LENGTH, dims_of, resizing_from

TRAITS = {"slow": True, "examples": 1}
_NO_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|Python\.h|TritonMissing")


class _Step(NamedTuple):
    change: str  # since the first call
    call: Call
    inputs: list[str]
    autocast: bool = False


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.tensors:
        raise DoesNotApply("it takes no tensor")
    for example in call.passes():
        yield ev.case(example, place, _probe, _crash_script)


def _steps(example: Call) -> list[_Step]:
    """A value is compiled in at first, and made an input once it changes. So each changes twice."""
    call = ev.forward(example)
    inputs = ev.input_lines(call)
    steps = [_Step("", call, inputs)]
    for slot, value in ev.arguments_of(call):
        for share in (2, 8) if type(value) is float and value else ():
            steps.append(_Step("a float", call.with_argument(slot, value / share), inputs))
    for dim in dims_of(call):
        try:
            resizing = resizing_from(call, dim)
        except DoesNotApply:
            continue
        for n in (TRIAL_LENGTH, 3 * TRIAL_LENGTH):
            steps.append(_Step("a size", resizing.at(n), [f"n = {n}", *resizing.input_lines()]))
        break
    steps += [_Step("autocast", call, inputs, autocast=on) for on in (True, False)]
    return steps


def _results(
    step: _Step, function: Any, wanted: tuple[int, ...], jitter: ev.Change = lambda x: x
) -> list[Any]:
    def under_autocast(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(torch.device(step.call.device).type, enabled=step.autocast):
            return function(*args, **kwargs)

    call = replace(step.call, function=under_autocast)
    inputs = list(map(jitter, step.call.inputs()))
    if wanted:
        return values(ev.gradients(call, inputs, wanted))
    return values(call.apply(inputs))


def _probe(example: Call) -> None:
    ev.require_not_random(example)
    wrong = _wrong_in(ev.forward(example))
    if wrong and example.backward:
        raise DoesNotApply("the forward pass differs already")
    if wrong := wrong or (_wrong_in(example) if example.backward else None):
        raise wrong


@lru_cache(maxsize=2)
def _wrong_in(example: Call) -> Wrong | None:
    wanted, function = ev.wanted_in(example), example.function
    torch.compiler.reset()
    compiled = torch.compile(lambda *args, **kwargs: function(*args, **kwargs))
    done: list[_Step] = []
    # A cache of its own, because a wrong entry would outlive the check.
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        torch._inductor.config.patch(compile_threads=1),
        torch._dynamo.config.patch(recompile_limit=64),
    ):
        for step in _steps(example):
            if expected := ev.attempt(partial(_results, step, function, wanted)):
                done.append(step)
                if wrong := _compare(done, compiled, wanted, expected):
                    return wrong
    return None


def _compare(
    steps: list[_Step], compiled: Any, wanted: tuple[int, ...], expected: Any
) -> Wrong | None:
    step = steps[-1]
    when = f"after {step.change} has changed" if step.change else "at the first call"
    try:
        actual = _results(step, compiled, wanted)
    except Exception as error:
        if _NO_COMPILER.search(str(error)):
            raise CannotRun(f"torch.compile cannot work here: {headline(error)}") from error
        if not is_ordinary_error(error):
            raise
        cause, detail = f"compiled, it fails {when}", f"fails when compiled, {when}: "
        return Wrong(cause, detail + headline(error), _script(steps, wanted), Kind.ERROR_ON_VALID)
    # Fused kernels skip roundings, so under autocast only half precision's digits can agree.
    share = 8 * torch.finfo(torch.bfloat16).eps if step.autocast else OTHER_ORDER
    if not (found := difference(actual, expected, share)):
        return None
    eager = partial(_results, step, step.call.function, wanted)
    ev.require_more_than_rounding(step.call, eager, expected, found)
    return Wrong(
        f"the compiled {'gradient' if wanted else 'result'} differs {when}",
        f"gives {found.words} when compiled, {when}",
        _script(steps, wanted, found),
    )


def _script(steps: list[_Step], wanted: tuple[int, ...], found: Difference | None = None) -> str:
    first = steps[0].call
    lines = [
        "",
        'os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()  # keep your own cache clean',
        f"eager = lambda *args, **kwargs: {first.expression}(*args, **kwargs)",
        "compiled = torch.compile(eager)",
    ]
    for number, step in enumerate(steps, 1):
        call = replace(step.call, expression="f")
        body = ev.pass_lines(call, wanted)
        if step.autocast:
            device = literal(torch.device(call.device).type)
            body.insert(0, f"f = torch.autocast({device})(f)")
        lines += ev.define(f"def call_{number}(f):", [*step.inputs, *body])
    earlier = [f"call_{number}(compiled)" for number in range(1, len(steps))]
    both = f"call_{len(steps)}(compiled)", f"call_{len(steps)}(eager)"
    last = found.check_line(*both) if found else both[0]
    return first.script([*lines, "", *earlier, last], ["os", "tempfile"])


def _crash_script(example: Call) -> str:
    return _script(_steps(example), ev.wanted_in(example))
