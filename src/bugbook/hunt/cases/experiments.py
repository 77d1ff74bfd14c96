"""An experiment is what a detector does with a call. It can be run, and written as a script."""

import inspect
from collections.abc import Callable
from typing import Any

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.literals import literal
from bugbook.hunt.cases.passes import Op


class Experiment:
    """`function(op, inputs, **options)`, or without a function the call's own pass.

    `op` makes the call from its tensors, and `inputs` are fresh copies of those. A script repeats
    the function's source, so it may use only modules, constants and other such functions. An
    option is one of those functions, or a value that has a literal.
    """

    def __init__(
        self, call: Call, function: Callable[..., Any] | None = None, /, **options: Any
    ) -> None:
        self.call, self.function, self.options = call, function or call.own_pass, options

    def run(self, wrap: Callable[[Op], Op] = lambda op: op) -> Any:
        """`wrap` lets a detector watch or disturb the call, in a run that no script shows."""
        return self.function(wrap(self.call.op), self.call.inputs(), **self.options)


def script(*earlier: Experiment, check: str = "", **named: Experiment) -> str:
    """A script that runs the experiments in order, and then `check`, which reads those named."""
    steps = [*(("", step) for step in earlier), *((f"{k} = ", step) for k, step in named.items())]
    ops, makers = _Definitions("op"), _Definitions("make_inputs")
    functions: list[Callable[..., Any]] = []
    lines, n = [], None
    for target, step in steps:
        if step.call.n not in (None, n):
            lines.append(f"n = {(n := step.call.n)}")
        arguments = [ops.name(step.call.op_source), f"{makers.name(step.call.inputs_source)}()"]
        for key, value in step.options.items():
            if inspect.isfunction(value):
                functions.append(value)
                arguments.append(f"{key}={value.__name__}")
            else:
                arguments.append(f"{key}={literal(value)}")
        functions.append(step.function)
        lines.append(f"{target}{step.function.__name__}({', '.join(arguments)})")
    call = steps[0][1].call
    return call.script([*ops.sources, *makers.sources], [*lines, check], functions)


class _Definitions:
    """Functions named op, op2 and so on. Experiments that need the same one share it."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._names: dict[str, str] = {}
        self.sources: list[str] = []

    def name(self, define: Callable[[str], str]) -> str:
        if (key := define(self._stem)) not in self._names:
            self._names[key] = f"{self._stem}{len(self._names) + 1 if self._names else ''}"
            self.sources.append(define(self._names[key]))
        return self._names[key]
