"""Tell a fault from rounding, by running an experiment on inputs that are off by a last digit."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bugbook.hunt.cases.case import DoesNotApply
from bugbook.hunt.cases.comparing import SAME_WORK, Difference, is_inexact, largest, values, widened
from bugbook.hunt.cases.experiments import Experiment
from bugbook.hunt.cases.guards import attempt
from bugbook.hunt.cases.passes import Change, Op, tracked


def nearby_results(experiment: Experiment, roundoff: float) -> Iterator[list[Any] | None]:
    """With the inputs rounded up, down and a few times at random. None if the operator refuses."""
    generator = torch.Generator().manual_seed(0)

    def jitter(sign: int, tensor: Tensor) -> Tensor:
        signs = sign or 4 * torch.rand(tensor.shape, generator=generator).to(tensor.device) - 2
        return (widened(tensor) * (1 + roundoff * torch.as_tensor(signs).double())).to(tensor.dtype)

    for sign in (0, 1, -1, 0, 0):
        results = attempt(partial(experiment.run, _jittered(partial(jitter, sign))))
        yield None if results is None else values(results)


def _jittered(jitter: Change) -> Callable[[Op], Op]:
    def moved(tensor: Tensor) -> Tensor:
        copy = tensor.clone()
        with torch.no_grad():  # the gradient passes through unchanged
            return copy.copy_(jitter(tensor))

    def call(op: Op, *inputs: Tensor) -> list[Any]:
        results = op(*(moved(x) if is_inexact(x) else x for x in inputs))
        if not tracked(inputs):
            return results
        # Scaling an output scales its upstream gradient, which is an input of the backward pass.
        return [jitter(out) if out.layout == torch.strided else out for out in tracked(results)]

    return lambda op: partial(call, op)


def require_stable(experiment: Experiment, expected: Sequence[Any], found: Difference) -> None:
    """Raise if rounding causes the same difference, as it may at a tie or where terms cancel."""
    roundoffs = (torch.finfo(x.dtype).eps for x in experiment.call.tensors if is_inexact(x))
    for nearby in nearby_results(experiment, max(roundoffs, default=0)):
        if nearby is None or found.shows_in(nearby, expected):
            raise DoesNotApply("a rounding error in its input changes its result")


def require_stable_if_small(
    experiment: Experiment, expected: Sequence[Any], found: Difference
) -> None:
    """The same, for a difference so small beside the inputs that terms may have cancelled."""
    if found.gap < SAME_WORK * max(map(largest, experiment.call.tensors)):
        require_stable(experiment, expected, found)
