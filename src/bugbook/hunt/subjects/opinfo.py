"""PyTorch's OpInfo database as calls to mutate."""

import operator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product, takewhile
from typing import Any

import torch

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun
from bugbook.hunt.cases.comparing import difference, values
from bugbook.hunt.cases.errors import headline
from bugbook.hunt.cases.guards import runs
from bugbook.hunt.subjects import samples

_LOOKED_UP = "op_from_db"  # in a script, an operator that has no public name
_KEPT = 10
_KEPT_IF_ELEMENTWISE = 3  # one iterator handles the shapes for all of those
_NOT_ON_CPU = "the CPU takes none of its samples, and only what the CPU took goes to a GPU"


def calls(op: Any) -> list[Call]:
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
    samples.seed()
    try:
        read = list(islice(op.sample_inputs_func(op, "cpu", dtype, False), samples.MOST_READ))
    except Exception as error:
        raise CannotRun(f"its samples cannot be made: {headline(error)}") from error
    made = [Call(op.op, (s.input, *s.args), dict(s.kwargs), _LOOKED_UP) for s in read]
    chosen = samples.choose(made, _KEPT_IF_ELEMENTWISE if "Ufunc" in type(op).__name__ else _KEPT)
    if not (chosen := list(filter(runs, chosen))):
        raise CannotRun(_NOT_ON_CPU)
    public = _in_public_form(op, chosen)
    first, *others = public
    return [first, *_with_defaults(first), *others[:3], *_in_place(op, public), *others[3:]]


def _with_defaults(call: Call) -> list[Call]:
    """The call with its tensors alone, as most people write it, if that works."""
    args = tuple(takewhile(torch.is_tensor, call.args))
    if not args or (len(args) == len(call.args) and not call.kwargs):
        return []
    return list(filter(runs, [replace(call, args=args, kwargs={})]))


def _in_place(op: Any, calls: list[Call]) -> list[Call]:
    """The method that works in place, on the sample whose first tensor has the most dims."""
    if (method := getattr(torch.Tensor, f"{op.name}_", None)) in (None, calls[0].function):
        return []
    made = (Call(method, c.args, c.kwargs, f"torch.Tensor.{op.name}_") for c in calls if c.tensors)
    return list(islice(filter(runs, sorted(made, key=lambda call: -call.tensors[0].ndim)), 1))


def _in_public_form(op: Any, calls: list[Call]) -> list[Call]:
    """Call the public function in place of OpInfo's wrapper, if it does the same."""
    name = op.name.removeprefix("torch.")
    # Some wrappers only swap two arguments, to put first the one that has a gradient.
    paths = (name, f"Tensor.{name}", f"Tensor.{name}_", f"ops.aten.{name}")
    for path, swap in product(paths, (False, True)):
        with suppress(Exception):
            function = operator.attrgetter(path)(torch)
            public = [
                replace(
                    c,
                    function=function,
                    args=(*c.args[1::-1], *c.args[2:]) if swap else c.args,
                    expression=f"torch.{path}",
                )
                for c in calls
            ]
            if function is op.op or all(map(_agree, public, calls)):
                return public
    lookup = (
        "from torch.testing._internal.common_methods_invocations import op_db\n\n"
        f"{_LOOKED_UP} = next(o.op for o in op_db if (o.name, o.variant_test_name) == "
        f"{(op.name, op.variant_test_name)!r})"
    )
    return [replace(call, definitions=lookup) for call in calls]


def _agree(public: Call, wrapped: Call) -> bool:
    def seeded(*args: Any, **kwargs: Any) -> Any:
        torch.default_generator.manual_seed(42)  # as OpInfo's wrappers of random operators do
        return public.function(*args, **kwargs)

    ours = replace(public, function=seeded)
    actual, expected = (values(call.returned(call.inputs())) for call in (ours, wrapped))
    return not difference(actual, expected)
