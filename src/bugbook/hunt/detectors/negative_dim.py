"""A dim counted from the other end gives the same outputs and the same gradients."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from bugbook.hunt.cases.calls import Call, Slot
from bugbook.hunt.cases.case import (
    CannotRun,
    Case,
    DoesNotApply,
    Wrong,
    as_control,
    difference,
    on_cpu,
    require_example,
    require_values,
    runs,
    screen,
)
from bugbook.hunt.cases.dim_arguments import dim_arguments
from bugbook.hunt.cases.errors import headline, is_device_fault, is_internal
from bugbook.hunt.cases.literals import Name, literal

Dims = int | Sequence[int]


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    found = dim_arguments(call)
    if not found or not call.tensors:
        raise DoesNotApply("no argument is a dim of a tensor")
    for slot, dims in found.items():
        forward = call.with_argument(slot, dims)  # which spells out a default
        for example in forward.passes():
            for places in _places_to_flip(dims):
                flipped = _flip(dims, places, max(call.tensors[0].ndim, 1))
                mutated = example.with_argument(slot, flipped).on(place)
                yield Case(mutated, partial(_probe, example, place, slot, dims, places))


def _places_to_flip(dims: Dims) -> list[tuple[int, ...]]:
    every = tuple(range(1 if isinstance(dims, int) else len(dims)))
    return list(dict.fromkeys([every, *((place,) for place in every)]))


def _flip(dims: Dims, places: tuple[int, ...], rank: int) -> Dims:
    flipped = [dims] if isinstance(dims, int) else list(dims)
    for place in places:
        flipped[place] += rank if flipped[place] < 0 else -rank
    if isinstance(dims, int):
        return flipped[0]
    return flipped if isinstance(dims, list) else tuple(flipped)


def _probe(on_host: Call, place: str, slot: Slot, dims: Dims, places: tuple[int, ...]) -> None:
    example = on_host.on(place)
    require_example(on_host, example)
    with as_control("the example"):
        expected = on_cpu(example.run())
        ranks = _ranks(example)
    require_values(expected)
    # A dim may count from the rank of any input or of the output, so one agreement is enough.
    wrong: Wrong | None = None
    refusal: Exception | None = None
    for rank in ranks:
        if not _in_range(dims, places, rank):
            continue
        flipped = _flip(dims, places, rank)
        mutated = example.with_argument(slot, flipped)
        try:
            screen(on_host, mutated)
            differs = difference(on_cpu(mutated.run()), expected)
        except Exception as error:
            if is_internal(error) or is_device_fault(error):
                raise
            if not (mutated.backward and runs(_forward(mutated).on("cpu"))):
                refusal = refusal or error
                continue
            differs = f"{headline(error)} against a gradient"
        if not differs:
            return
        what = "gradient" if example.backward else "result"
        wrong = wrong or Wrong(
            f"the {what} depends on the sign of a dim",
            f"gives {differs} with {literal(dims)}",
            _script(example, slot, dims, flipped),
        )
    if wrong and difference(on_cpu(example.run()), expected):
        raise CannotRun("two runs of the example give different results")
    raise wrong or refusal or DoesNotApply("the argument is out of range for a dim")


def _forward(call: Call) -> Call:
    return call.with_backward(False)


def _ranks(call: Call) -> list[int]:
    outputs: list[Any] = _forward(call).run()
    tensors = [t for t in (*call.tensors, *outputs) if isinstance(t, Tensor)]
    return list(dict.fromkeys(max(tensor.ndim, 1) for tensor in tensors))


def _in_range(dims: Dims, places: tuple[int, ...], rank: int) -> bool:
    listed = [dims] if isinstance(dims, int) else dims
    return all(-rank <= listed[place] < rank for place in places)


def _script(example: Call, slot: Slot, dims: Dims, flipped: Dims) -> str:
    run = example.with_argument(slot, Name("dim")).function_lines("def run(dim):")
    calls = f"run({literal(flipped)}), run({literal(dims)})"
    return example.script([*run, "", f"torch.testing.assert_close({calls}, equal_nan=True)"])
