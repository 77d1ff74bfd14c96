"""A 0-dim CPU tensor beside GPU tensors gives the same result, or an ordinary error."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor

from bugbook.hunt.cases import DRY
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import (
    Case,
    DoesNotApply,
    Wrong,
    device_at,
    require_example,
    screen,
)
from bugbook.hunt.cases.comparing import (
    OTHER_ARITHMETIC,
    Difference,
    difference,
    values,
)
from bugbook.hunt.cases.errors import is_device_fault, is_operators

TRAITS = {"gpus": 1}


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if len(call.tensors) < 2 or not call.operands:
        raise DoesNotApply("it has fewer than two tensors")
    example = call.on(device_at(place))
    for mutated in with_cpu_scalars(example):
        yield Case(mutated, partial(_probe, call, example, mutated, place))


def with_cpu_scalars(call: Call, others_too: bool = True) -> Iterator[Call]:
    """Each tensor in turn as a CPU scalar: beside the others as they are, then as scalars."""
    operands, state = call.tensors[: len(call.operands)], call.tensors[len(call.operands) :]
    scalars = [_first_element(tensor) for tensor in operands]
    for index, scalar in enumerate(scalars):
        others = operands[:index], operands[index + 1 :]
        kept = frozenset({index})
        yield call.with_tensors([*others[0], scalar, *others[1], *state]).on(call.device, kept)
        if others_too and any(tensor.ndim for side in others for tensor in side):
            yield call.with_tensors([*scalars, *state]).on(call.device, kept)


def _first_element(tensor: Tensor) -> Tensor:
    return tensor.flatten()[0].clone() if tensor.numel() else tensor.new_zeros(())


def _probe(on_host: Call, example: Call, mutated: Call, place: str) -> None:
    require_example(on_host, example)
    screen(on_host, mutated)
    outputs = mutated.run()
    twin = mutated.on(mutated.device)  # the same scalar, on the GPU
    try:
        expected = twin.run()
    except Exception as error:
        if is_device_fault(error) or not is_operators(error):
            raise
        return  # some arguments belong on the CPU
    found = None
    if place == DRY:
        ours, theirs = _forms(outputs), _forms(expected)
        found = None if ours == theirs else Difference(f"{ours} instead of {theirs}")
    # Random numbers are drawn where the scalar is, so they may differ for good reason.
    elif _devices(mutated) == _devices(twin):
        found = difference(values(outputs), values(expected), OTHER_ARITHMETIC)
    if found:
        raise Wrong(
            "the result depends on where a scalar lives",
            f"gives {found.words}, which it gives with that scalar on the GPU",
            _script(mutated, twin, place, found),
        )


def _forms(outputs: list[Any]) -> str:
    tensors = (out for out in outputs if isinstance(out, Tensor))
    return " and ".join(f"{out.dtype} of shape {list(out.shape)}" for out in tensors)


def _devices(call: Call) -> list[object]:
    return [out.device for out in call.returned(call.inputs()) if isinstance(out, Tensor)]


def _script(mutated: Call, twin: Call, place: str, found: Difference) -> str:
    compare = (
        [
            "",
            "def forms(results):",
            "    return [(t.shape, t.dtype) for t in results if torch.is_tensor(t)]",
            "",
            "",
            "assert forms(mixed()) == forms(on_gpu()), (forms(mixed()), forms(on_gpu()))",
        ]
        if place == DRY
        else ["", found.check_line("mixed()", "on_gpu()")]
    )
    return mutated.script(
        [*mutated.function_lines("def mixed():"), *twin.function_lines("def on_gpu():"), *compare]
    )
