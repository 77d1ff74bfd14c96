"""PyTorch's OpInfo database as calls to mutate. No other module uses that private API."""

import difflib
import fnmatch
import operator
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any

import numpy
import torch

from bugbook.core.errors import UsageError
from bugbook.hunt.cases.calls import Call, map_tensors
from bugbook.hunt.cases.case import CannotRun, difference, on_cpu, runs
from bugbook.hunt.cases.errors import headline
from bugbook.hunt.cases.literals import NoSource, is_plain
from bugbook.hunt.subjects import Subject
from bugbook.hunt.subjects.false_alarms import FALSE_ALARMS, WAIVERS
from bugbook.isolate.fork import driver_untouched

_SAMPLES_READ = 120
_SAMPLES_KEPT = 10
_LARGEST_SAMPLE = 20_000  # elements
_NOT_ON_CPU = "the CPU takes none of its samples, and only what the CPU took goes to a GPU"


def subjects(names: Sequence[str]) -> list[Subject]:
    """The named operators, each with all its variants, or else every operator."""
    try:
        with driver_untouched():
            from torch.testing._internal.common_methods_invocations import op_db
    except ModuleNotFoundError as error:
        raise UsageError(f"torch's OpInfo needs {error.name}: pip install {error.name}") from error
    known = {name for op in op_db for name in (op.name, _label(op))}
    for name in names:
        if name not in known:
            raise UsageError(f"unknown operator {name!r}.{_hint(name, known)}")
    chosen = {_label(op): op for op in op_db if not names or {op.name, _label(op)} & set(names)}
    return [
        Subject(op.name, label, partial(_calls, op), _exclusions(op.name))
        for label, op in chosen.items()
    ]


def _label(op: Any) -> str:
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else str(op.name)


def _hint(name: str, known: set[str]) -> str:
    bare = name.removeprefix("torch.").removeprefix("F.")
    close = sorted(other for other in known if f".{other}".endswith(f".{bare}"))
    close = close or difflib.get_close_matches(bare, known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"{guess} Operators go by their OpInfo names, such as lerp or nn.functional.relu."


def _exclusions(name: str) -> dict[str, str]:
    return {
        alarm.detector: alarm.reason
        for alarm in FALSE_ALARMS
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in alarm.operators)
    }


def _calls(op: Any) -> list[Call]:
    dtypes = op.supported_dtypes("cpu")
    preferred = (
        torch.float32,
        torch.float64,
        torch.int64,
        torch.complex64,
        *sorted(dtypes, key=str),
    )
    dtype = next((dtype for dtype in preferred if dtype in dtypes), None)
    if dtype is None:
        raise CannotRun(_NOT_ON_CPU)
    for seed in (torch.default_generator.manual_seed, random.seed, numpy.random.seed):
        seed(0)
    try:
        samples = list(islice(op.sample_inputs_func(op, "cpu", dtype, False), _SAMPLES_READ))
    except Exception as error:
        raise CannotRun(f"its samples cannot be made: {headline(error)}") from error
    calls = [Call(op.op, (s.input, *s.args), dict(s.kwargs), "op") for s in samples]
    chosen = list(islice(filter(_has_source, _most_varied(calls)), _SAMPLES_KEPT))
    if not chosen:
        raise CannotRun("it has no small sample of dense tensors that a script could hold")
    if not (chosen := list(filter(runs, chosen))):
        raise CannotRun(_NOT_ON_CPU)
    return _in_public_form(op, chosen)


def _has_source(call: Call) -> bool:
    with suppress(NoSource):
        return bool(call.source())
    return False


def _most_varied(calls: list[Call]) -> Iterator[Call]:
    """Small calls first, as long as each brings a rank or an option that no earlier one had."""
    usable = [
        call
        for call in calls
        if all(is_plain(t) and t.numel() <= _LARGEST_SAMPLE for t in call.tensors)
        and not any(call.kwargs.get(name) is True for name in WAIVERS)
    ]
    # Scalars and empty tensors come last: the detectors make their own.
    usable.sort(
        key=lambda call: (
            any(t.numel() == 0 for t in call.tensors),
            all(t.ndim == 0 for t in call.tensors),
            sum(t.numel() for t in call.tensors),
        )
    )
    seen: set[object] = set()
    for traits_of in (_options, _options_by_rank):
        for call in usable:
            if (traits := traits_of(call)) - seen:
                seen |= traits | _options_by_rank(call)
                yield call


def _options(call: Call) -> set[object]:
    slots = map_tensors([*enumerate(call.args), *call.kwargs.items()], lambda t: min(t.ndim, 2))
    return {
        (slot, repr(value) if isinstance(value, str | bool | None) else type(value))
        for slot, value in slots
    } | {("rank", min(t.ndim, 3)) for t in call.tensors[:1]}


def _options_by_rank(call: Call) -> set[object]:
    ranks = tuple(tensor.ndim for tensor in call.tensors)
    return {(ranks, option) for option in _options(call)}


def _in_public_form(op: Any, calls: list[Call]) -> list[Call]:
    """OpInfo wraps many operators in lambdas. Prefer the public function, if it does the same."""
    name = op.name.removeprefix("torch.")
    # Some wrappers only swap two arguments, to put first the one that has a gradient.
    for path, swap in product((name, f"Tensor.{name}", f"ops.aten.{name}"), (False, True)):
        with suppress(Exception):
            function = operator.attrgetter(path)(torch)
            public = [
                Call(
                    function,
                    (*c.args[1::-1], *c.args[2:]) if swap else c.args,
                    c.kwargs,
                    f"torch.{path}",
                )
                for c in calls
            ]
            if function is op.op or all(map(_agree, public, calls)):
                return public
    lookup = (
        "from torch.testing._internal.common_methods_invocations import op_db\n\n"
        f"op = next(o.op for o in op_db if (o.name, o.variant_test_name) == "
        f"{(op.name, op.variant_test_name)!r})"
    )
    return [replace(call, definitions=lookup) for call in calls]


def _agree(public: Call, wrapped: Call) -> bool:
    def seeded(*args: Any, **kwargs: Any) -> Any:
        torch.default_generator.manual_seed(42)  # as OpInfo's wrappers of random operators do
        return public.function(*args, **kwargs)

    ours = replace(public, function=seeded)
    return difference(on_cpu(ours.run()), on_cpu(wrapped.run())) is None
