"""A 0-dim CPU tensor beside GPU tensors gives the same result, or an ordinary error."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from bugbook.hunt.cases import DRY
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong, device_at
from bugbook.hunt.cases.comparing import OTHER_ARITHMETIC, difference, values
from bugbook.hunt.cases.errors import is_device_fault, is_operators
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import require_example, screen
from bugbook.hunt.cases.passes import Op

TRAITS = {"gpus": 1}


def dtypes_and_shapes(op: Op, inputs: list[Tensor]) -> str:
    tensors = filter(torch.is_tensor, op(*inputs))
    return " and ".join(f"{x.dtype} of shape {list(x.shape)}" for x in tensors)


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
    twin = mutated.on(mutated.device)  # the same scalar, on the GPU
    function = dtypes_and_shapes if place == DRY else None  # a dry GPU computes no values
    mixed, on_gpu = Experiment(mutated, function), Experiment(twin, function)
    actual = mixed.run()
    try:
        expected = on_gpu.run()
    except Exception as error:
        if is_device_fault(error) or not is_operators(error):
            raise
        return  # some arguments belong on the CPU
    if place == DRY:
        if actual == expected:
            return
        words, check = f"{actual} instead of {expected}", "assert actual == expected, actual"
    else:
        # Random numbers are drawn where the scalar is, so they may differ for good reason.
        if _devices(mutated) != _devices(twin):
            return
        if not (found := difference(values(actual), values(expected), OTHER_ARITHMETIC)):
            return
        words, check = found.words, found.assertion
    raise Wrong(
        "the result depends on where a scalar lives",
        f"gives {words}, which it gives with that scalar on the GPU",
        script(actual=mixed, expected=on_gpu, check=check),
    )


def _devices(call: Call) -> list[object]:
    return [out.device for out in call.returned(call.inputs()) if isinstance(out, Tensor)]
