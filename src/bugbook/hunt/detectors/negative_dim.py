"""A dim counted from the other end gives the same outputs and the same gradients."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from bugbook.hunt.cases import Kind
from bugbook.hunt.cases.calls import Call, Slot
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Refused, Wrong
from bugbook.hunt.cases.comparing import difference, values
from bugbook.hunt.cases.dim_arguments import dim_arguments
from bugbook.hunt.cases.errors import (
    headline,
    is_deliberate,
    is_device_fault,
    is_operators,
    is_ordinary_error,
)
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import require_example, runs, screen, screening
from bugbook.hunt.cases.literals import literal
from bugbook.hunt.cases.rounding import require_stable_if_small

Dims = int | Sequence[int]


@dataclass(frozen=True)
class _Argument:
    """One argument that holds dims, in a call on the CPU."""

    call: Call
    slot: Slot
    given: Dims
    alone: bool  # it is the call's only dim
    place: str

    def set_to(self, dims: Dims, backward: bool = False) -> Call:
        call = self.call.with_argument(self.slot, dims)
        return call.with_backward() if backward else call

    def outputs(self, dims: Dims) -> list[Any] | None:
        """The results with these dims, or None if the operator does not take them."""
        call = self.set_to(dims).on(self.place)
        with suppress(Refused):
            screen(self.call, call)
            # Another dim may not suit the shapes, so a crash says nothing about its sign.
            with screening(self.place == "cpu"):
                return values(call.run()) if runs(call) else None
        return None

    @cached_property
    def ranks(self) -> list[int]:
        """The ranks that the dim may count from, among those of the inputs and the outputs."""
        inputs = [self.call.tensors[index] for index in self.call.operands]
        given = self.outputs(self.given) or []
        outputs = given[: len(given) - len(self.call.state)]  # without a module's weights
        tensors = [t for t in (*inputs, *outputs) if isinstance(t, Tensor)]
        ranks = list(dict.fromkeys(max(tensor.ndim, 1) for tensor in tensors))
        if not isinstance(self.given, int) or len(ranks) == 1:
            return ranks
        results = [self.outputs(dim) for dim in range(max(ranks))]
        for rank in sorted(ranks)[:-1]:
            past, ends = results[rank], (results[0], results[rank - 1])
            if past is not None and all(difference(past, end or []) for end in ends):
                ranks.remove(rank)
            else:
                results[rank] = None  # it refuses the dim past this rank, or wraps or clamps it
        taken = results.index(None) if None in results else 0  # how many, before it refuses one
        if self.alone and taken in ranks and taken >= max(tensor.ndim for tensor in inputs):
            return [taken]
        return ranks


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    found = dim_arguments(call)
    if not found or not call.operands:
        raise DoesNotApply("no integer argument has a name like dim or axis")
    rank = max(call.tensors[0].ndim, 1)
    for slot, given in found.items():
        spelled_out = call.with_argument(slot, given)  # it may be a default
        argument = _Argument(spelled_out, slot, given, len(found) == 1, place)
        for backward in (each.backward for each in call.passes()):
            for dims, places in _variants(given, rank):
                shown = argument.set_to(_flip(dims, places, rank), backward).on(place)
                yield Case(shown, partial(_probe, argument, dims, places, backward))


def _variants(given: Dims, rank: int) -> list[tuple[Dims, tuple[int, ...]]]:
    """The dims to start from, each with the places in them that get the other sign."""
    if isinstance(given, int):
        return [(dim, (0,)) for dim in dict.fromkeys([given, *range(rank + 1)])]
    every = tuple(range(len(given)))
    variants = [(given, places) for places in dict.fromkeys([every, *((p,) for p in every)])]
    unused = [dim for dim in range(rank) if not {dim, dim - rank} & set(given)]
    return [*variants, *((_like(given, [*given[:-1], dim]), every[-1:]) for dim in unused)]


def _listed(dims: Dims) -> list[int]:
    return [dims] if isinstance(dims, int) else list(dims)


def _like(dims: Dims, listed: list[int]) -> Dims:
    if isinstance(dims, int):
        return listed[0]
    return listed if isinstance(dims, list) else tuple(listed)


def _flip(dims: Dims, places: tuple[int, ...], rank: int) -> Dims:
    flipped = _listed(dims)
    for place in places:
        flipped[place] += rank if flipped[place] < 0 else -rank
    return _like(dims, flipped)


def _probe(argument: _Argument, dims: Dims, places: tuple[int, ...], backward: bool) -> None:
    given = argument.set_to(argument.given, backward)
    require_example(given, given.on(argument.place))
    # A given value that is out of range may be a width, and then no other value is a dim either.
    used = [_listed(its)[place] for its in (dims, argument.given) for place in places]
    ranks = [rank for rank in argument.ranks if all(-rank <= dim < rank for dim in used)]
    if not ranks or argument.outputs(dims) is None:
        raise DoesNotApply("the argument is out of range for a dim")
    example = argument.set_to(dims, backward).on(argument.place)
    expected = _results_of(example)
    failures = []
    for rank in ranks:
        if not (failure := _failure(argument, example, expected, dims, _flip(dims, places, rank))):
            return
        failures.append(failure)
    if difference(values(example.run()), expected):
        raise CannotRun("two runs of the example give different results")
    if backward:
        try:
            _probe(argument, dims, places, backward=False)
        except (Wrong, CannotRun):
            raise DoesNotApply("the forward pass has failed already") from None
    raise min(failures, key=lambda failure: not isinstance(failure, Wrong))


def _results_of(example: Call) -> list[Any]:
    try:
        return values(example.run())
    except Exception as error:
        if isinstance(error, CannotRun) or is_device_fault(error) or not is_operators(error):
            raise
        raise CannotRun(f"the example fails: {headline(error)}") from error


def _failure(
    argument: _Argument, example: Call, expected: list[Any], dims: Dims, flipped: Dims
) -> Wrong | CannotRun | None:
    mutated = example.with_argument(argument.slot, flipped)
    given, other = Experiment(example), Experiment(mutated)
    try:
        screen(argument.call, mutated)
        differs = difference(values(other.run()), expected)
    except Refused:
        return CannotRun("the CPU rejects a dim with the other sign")
    except Exception as error:
        if not is_ordinary_error(error):
            raise
        if is_deliberate(error) and not example.backward:
            words = f"it takes {literal(dims)} as a dim but rejects {literal(flipped)}"
            return CannotRun(f"{words} with {headline(error)}")
        detail = f"works with {literal(dims)} as the dim, but here fails with {headline(error)}"
        return Wrong("a dim works with one sign only", detail, script(other), Kind.ERROR_ON_VALID)
    if not differs:
        return None
    require_stable_if_small(given, expected, differs)
    return Wrong(
        f"the {'gradient' if example.backward else 'result'} depends on the sign of a dim",
        f"gives {differs.words}, which it gives when the same dim is written as {literal(dims)}",
        script(expected=given, actual=other, check=differs.assertion),
    )
