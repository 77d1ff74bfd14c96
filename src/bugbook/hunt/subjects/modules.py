"""The samples of torch's module database as calls."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun
from bugbook.hunt.cases.errors import headline
from bugbook.hunt.cases.guards import runs
from bugbook.hunt.cases.literals import NoSource, literal
from bugbook.hunt.subjects import samples

_KEPT = 2  # since OpInfo has the functional forms of most


def calls(info: Any, training: bool) -> list[Call]:
    samples.seed()
    try:
        inputs = info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=False, training=training
        )
    except Exception as error:
        raise CannotRun(f"its samples cannot be made: {headline(error)}") from error
    made = []
    for sample in inputs[: samples.MOST_READ]:
        with suppress(NoSource):
            made.append(_call(info.module_cls, sample, training))
    return list(filter(runs, samples.choose(made, _KEPT, _settings)))[: _KEPT if training else 1]


def _call(cls: type, sample: Any, training: bool) -> Call:
    made, given = sample.constructor_input, sample.forward_input
    keywords = (f"{key}={literal(value)}" for key, value in made.kwargs.items())
    arguments = ", ".join([*map(literal, made.args), *keywords])
    expression = f"torch.nn.{cls.__name__}({arguments}){'' if training else '.eval()'}"
    module = cls(*made.args, **made.kwargs).train(training)
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        raise CannotRun("a lazy module has no parameters until its first call")
    args, kwargs = tree_map_only(torch.Tensor, torch.detach, (given.args, given.kwargs))
    return Call.of_module(module, tuple(args), kwargs, expression)


def _settings(call: Call) -> set[object]:
    settings = vars(call.function.module).items()  # type: ignore[attr-defined]
    return {item for item in settings if isinstance(item[1], str | bool | None)}
