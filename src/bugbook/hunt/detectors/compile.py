"""Compiled equals eager, as a float, a size or autocast changes between calls."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import OTHER_ORDER, difference, values
from bugbook.hunt.cases.errors import headline, is_ordinary_error
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import (
    attempt,
    guarded_case,
    require_not_random,
    with_working_gradients,
)
from bugbook.hunt.cases.passes import Op, Pass
from bugbook.hunt.cases.resizing import TRIAL_LENGTH, dims_of, resizing_from
from bugbook.hunt.cases.rounding import require_stable_if_small
from bugbook.hunt.cases.scripts import joined, source_of

TRAITS = {"slow": True, "examples": 1}
_NO_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|Python\.h|TritonMissing")
_OWN_CACHE = """\
import os
import tempfile

os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()  # keep your own cache clean"""


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(lambda *args, **kwargs: function(*args, **kwargs))


def with_autocast(op: Op, inputs: list[Tensor], run: Pass) -> list[Any]:
    return run(torch.autocast(inputs[0].device.type)(op), inputs)


class _Step(NamedTuple):
    change: str  # since the first call
    eager: Experiment
    compiled: Experiment


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.tensors:
        raise DoesNotApply("it takes no tensor")
    for example in call.passes():
        yield guarded_case(example, place, _probe, _experiments)


def _steps(example: Call) -> list[_Step]:
    """The calls to make in turn. A value is compiled in until it changes, so each changes twice."""
    example = with_working_gradients(example)
    compiled = compile_function(example.function)
    definitions = joined(
        example.definitions,
        _OWN_CACHE,
        source_of([compile_function])[1],
        f"eager_function = {example.spelled or example.expression}\n"
        "compiled_function = compile_function(eager_function)",
    )

    def step(change: str, call: Call, autocast: bool = False) -> _Step:
        def experiment(function: Callable[..., Any], name: str) -> Experiment:
            named = replace(
                call, function=function, expression=name, spelled=name, definitions=definitions
            )
            named = named.with_backward(call.tracked) if call.backward else named
            if autocast:
                return Experiment(named, with_autocast, run=call.own_pass)
            return Experiment(named)

        eager = experiment(call.function, "eager_function")
        return _Step(change, eager, experiment(compiled, "compiled_function"))

    steps = [step("", example)]
    for slot, value in example.arguments:
        for share in (2, 8) if type(value) is float and value else ():
            steps.append(step("a float", example.with_argument(slot, value / share)))
    for dim in dims_of(example):
        try:
            resizing = resizing_from(example, dim)
        except DoesNotApply:
            continue
        steps += [step("a size", resizing.at(n)) for n in (TRIAL_LENGTH, 3 * TRIAL_LENGTH)]
        break
    return [*steps, step("autocast", example, autocast=True), step("autocast", example)]


def _experiments(example: Call) -> list[Experiment]:
    return [step.compiled for step in _steps(example)]


def _probe(example: Call) -> None:
    require_not_random(example)
    wrong = _wrong_in(example.forward)
    if wrong and example.backward:
        raise DoesNotApply("the forward pass differs already")
    if wrong := wrong or (_wrong_in(example) if example.backward else None):
        raise wrong


@lru_cache(maxsize=2)
def _wrong_in(example: Call) -> Wrong | None:
    torch.compiler.reset()
    done: list[_Step] = []
    # A cache of its own, because a wrong entry would outlive the check.
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        torch._inductor.config.patch(compile_threads=1),
        torch._dynamo.config.patch(recompile_limit=64),
    ):
        for step in _steps(example):
            if expected := attempt(step.eager.run):
                done.append(step)
                if wrong := _compare(done, values(expected)):
                    return wrong
    return None


def _compare(steps: list[_Step], expected: list[Any]) -> Wrong | None:
    step, earlier = steps[-1], [done.compiled for done in steps[:-1]]
    when = f"after {step.change} has changed" if step.change else "at the first call"
    try:
        actual = values(step.compiled.run())
    except Exception as error:
        if _NO_COMPILER.search(str(error)):
            raise CannotRun(f"torch.compile cannot work here: {headline(error)}") from error
        if not is_ordinary_error(error):
            raise
        cause, detail = f"compiled, it fails {when}", f"fails when compiled, {when}: "
        failing = script(*earlier, step.compiled)
        return Wrong(cause, detail + headline(error), failing, Kind.ERROR_ON_VALID)
    # Fused kernels skip roundings, so under autocast only half precision's digits can agree.
    autocast = step.eager.function is with_autocast
    share = 8 * torch.finfo(torch.bfloat16).eps if autocast else OTHER_ORDER
    if not (found := difference(actual, expected, share)):
        return None
    require_stable_if_small(step.eager, expected, found)
    return Wrong(
        f"the compiled {'gradient' if step.eager.call.backward else 'result'} differs {when}",
        f"gives {found.words} when compiled, {when}",
        script(*earlier, actual=step.compiled, expected=step.eager, check=found.assertion),
    )
