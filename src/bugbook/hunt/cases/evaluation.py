"""What the detectors that judge values share: one pass of a call, in tensors and in source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from bugbook.hunt.cases.calls import Call, Slot, tracked_in
from bugbook.hunt.cases.case import (
    Case,
    DoesNotApply,
    Refused,
    Wrong,
    may_hold_indices,
    require_example,
    runs,
    screening,
)
from bugbook.hunt.cases.comparing import (
    SAME_WORK,
    Difference,
    is_inexact,
    largest,
    values,
    widened,
)
from bugbook.hunt.cases.errors import is_operators, is_ordinary_error, operator_code

Change = Callable[[Tensor], Tensor]


def case(
    call: Call,
    place: str,
    probe: Callable[..., None],
    crash_script: Callable[..., str],
    *details: Any,
    valid: bool = True,
) -> Case:
    """Both functions get the details and then the call. A GPU gets only what the CPU has taken."""
    call, placed = _placed(call, "cpu"), _placed(call, place)

    def screened() -> None:
        require_example(forward(call), forward(placed))
        if place != "cpu" and runs(forward(call)):
            try:
                with screening(), suppress(Wrong):
                    probe(*details, call)
            except Exception as error:
                if is_operators(error):
                    raise Refused from error
                raise
        probe(*details, placed)

    return Case(placed, screened, lambda: valid, partial(crash_script, *details, placed))


@lru_cache(maxsize=64)
def _placed(call: Call, device: str) -> Call:
    """One object for all the cases, since what they learn about a call is cached by identity."""
    return call.on(device)


@lru_cache(maxsize=64)
def forward(call: Call) -> Call:
    return call.with_backward(False) if call.backward else call


def attempt(action: Callable[[], Any]) -> Any:
    """What `action` returns, or None if the operator refuses."""
    try:
        return action()
    except Exception as error:
        if not is_ordinary_error(error):
            raise
        return None


@lru_cache(maxsize=64)
def differentiable(call: Call) -> tuple[int, ...]:
    """The tensors whose gradients a backward call gives. An operator may refuse that of some."""

    def works(indexes: Sequence[int]) -> bool:
        return bool(attempt(lambda: gradients(call, forward(call).inputs(), indexes)))

    if works(call.tracked):
        return tuple(call.tracked)
    some = tuple(index for index in call.tracked if len(call.tracked) > 1 and works([index]))
    return some if some and works(some) else ()


def wanted_in(call: Call) -> tuple[int, ...]:
    """The tensors whose gradients this pass gives: none if it is the forward pass."""
    if call.backward and not differentiable(call):
        raise DoesNotApply("it has no derivative")
    return differentiable(call) if call.backward else ()


def gradients(
    call: Call,
    inputs: Sequence[Tensor],
    wanted: Sequence[int],
    change: Change = lambda x: x,
    views: Callable[[Sequence[Tensor]], Sequence[Tensor]] = list,
) -> list[Any]:
    """Under a random upstream gradient, after `change`. The call gets `views` of the inputs."""
    leaves = [inputs[index].requires_grad_() for index in wanted]
    outs = tracked_in(call.apply(views(inputs)))
    if any(out.layout != torch.strided for out in outs):
        raise DoesNotApply("its result is not dense")
    if not outs:
        return []
    upstream = [change(torch.rand(out.shape).to(out)) for out in outs]
    return grad(outs, leaves, upstream)


def grad(
    outs: Sequence[Tensor],
    leaves: Sequence[Tensor],
    upstream: Sequence[Tensor] | None = None,
    create_graph: bool = False,
) -> list[Any]:
    with operator_code():
        return list(
            torch.autograd.grad(
                outs, leaves, upstream, create_graph=create_graph, allow_unused=True
            )
        )


def pass_lines(
    call: Call, wanted: Sequence[int], change: str = "{}", views: Sequence[str] = ()
) -> list[str]:
    """What `gradients` does, or the call alone. The last line is the expression for the result."""
    if not wanted:
        return [*views, call.results_source()]
    leaves = ", ".join(f"arg{index}.requires_grad_()" for index in wanted)
    return [
        f"inputs = [{leaves}]",
        *views,
        *call.tracked_lines(),
        f"upstream = [{change.format('torch.rand(out.shape).to(out)')} for out in outs]",
        "torch.autograd.grad(outs, inputs, upstream, allow_unused=True)",
    ]


def define(header: str, lines: Sequence[str]) -> list[str]:
    """A function that returns its last line."""
    *steps, result = lines
    return ["", header, *(f"    {line}" for line in (*steps, f"return {result}")), ""]


def input_lines(call: Call) -> list[str]:
    return ["torch.manual_seed(0)", *forward(call).input_lines()]


def is_free(call: Call, index: int) -> bool:
    """Whether a tensor's floats may be replaced. Beside the first, one may hold indices."""
    tensor = call.tensors[index]
    return is_inexact(tensor) and tensor.itemsize > 1 and not (index and may_hold_indices(tensor))


def jitters(roundoff: float) -> Iterator[Change]:
    """Changes of the size of a rounding error: up, down, and a few with random signs."""
    generator = torch.Generator().manual_seed(0)

    def jitter(sign: int, tensor: Tensor) -> Tensor:
        if not is_inexact(tensor):
            return tensor
        signs = sign or 4 * torch.rand(tensor.shape, generator=generator).to(tensor.device) - 2
        return (widened(tensor) * (1 + roundoff * torch.as_tensor(signs).double())).to(tensor.dtype)

    return (partial(jitter, sign) for sign in (0, 1, -1, 0, 0))


def require_stable(
    call: Call, run: Callable[[Change], Sequence[Any]], expected: Sequence[Any], found: Difference
) -> None:
    """At a tie, or where terms cancel, another order of summation may decide the result."""
    roundoffs = (torch.finfo(t.dtype).eps for t in call.tensors if is_inexact(t))
    for jitter in jitters(max(roundoffs, default=0)):
        nearby = attempt(partial(run, jitter))
        if nearby is None or found.shows_in(values(nearby), expected):
            raise DoesNotApply("a rounding error in its input changes its result")


def require_more_than_rounding(
    call: Call, run: Callable[[Change], Sequence[Any]], expected: Sequence[Any], found: Difference
) -> None:
    """Terms that cancel leave only rounding errors, which are no scale to judge by."""
    if found.gap < SAME_WORK * max(map(largest, call.tensors)):
        require_stable(call, run, expected, found)


@lru_cache(maxsize=64)
def _is_random(call: Call) -> bool:
    def state() -> Tensor:
        on_gpu = [torch.cuda.get_rng_state(call.device)] if call.device != "cpu" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    Call(lambda: None, (), {}, "", device=call.device).run()  # which only seeds
    before = state()
    call.run()
    return not torch.equal(before, state())


def require_not_random(call: Call) -> None:
    if _is_random(forward(call)):
        raise DoesNotApply("it draws random numbers")


def arguments_of(call: Call) -> list[tuple[Slot, Any]]:
    return [*enumerate(call.args), *call.kwargs.items()]


def name_of(call: Call, index: int) -> str:
    """How a message refers to one of the call's tensors."""
    if name := call.state.get(index):
        return f"the module's {name}"
    if len(call.operands) == 1:
        return "its input"
    ordinals = ("first", "second", "third", "fourth", "fifth", "sixth")
    return f"its {ordinals[index]} tensor" if index < len(ordinals) else f"its tensor {index + 1}"


@lru_cache(maxsize=64)
def as_function(source: str, parameter: str = "x") -> Callable[[Any], Any]:
    """A repro's own expression, so that what is run and what is printed cannot drift apart."""
    function: Callable[[Any], Any] = eval(f"lambda {parameter}: {source}", {"torch": torch})
    return function
