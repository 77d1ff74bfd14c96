"""No input changes unless the operator says so, and no output shares its memory in secret."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bugbook.hunt.cases import evaluation as ev
from bugbook.hunt.cases.calls import Call, tracked_in
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import (
    is_written,
)
from bugbook.hunt.cases.layouts import TRANSPOSED

TRAITS = {"examples": 7}
_UNCHANGED = "torch.testing.assert_close({}, before, rtol=0, atol=0, equal_nan=True)"


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not any(tensor.numel() for tensor in call.tensors):
        raise DoesNotApply("it takes no tensor that has elements")
    # An operator may work on a copy only because it had to convert the layout or the dtype.
    variants = [call]
    if any(map(TRANSPOSED.fits, call.tensors)):
        transpose = ev.as_function(TRANSPOSED.source)
        variants += [call.with_tensors([transpose(t) if t.ndim > 1 else t for t in call.tensors])]
    for dtype in (torch.float32, torch.float64):
        if any(t.is_floating_point() and t.dtype != dtype for t in call.tensors):
            variants.append(call.with_dtype(dtype))
    for example in call.passes():
        for variant in variants:
            yield ev.case(example, place, _probe, _crash_script, variant)


def _probe(variant: Call, example: Call) -> None:
    if wanted := ev.wanted_in(example):
        _probe_backward(variant.on(example.device), wanted)
    else:
        _probe_forward(variant.on(example.device))


def _crash_script(variant: Call, example: Call) -> str:
    call = variant.on(example.device)
    return call.script([*ev.input_lines(call), *ev.pass_lines(call, ev.wanted_in(example))])


def _declares_writes(call: Call) -> bool:
    function = getattr(call.function, "_opoverload", call.function)
    schemas = getattr(function, "_schemas", {"": getattr(function, "_schema", None)}).values()
    name = getattr(function, "__name__", "").partition(".")[0]
    in_place = name.endswith("_") and not name.endswith("__")
    return in_place or "out" in call.kwargs or any(s and s.is_mutable for s in schemas)


def _probe_forward(call: Call) -> None:
    inputs = call.inputs()
    versions = [tensor._version for tensor in inputs]
    outputs = call.returned(inputs)
    for index, (before, after) in enumerate(zip(call.tensors, inputs, strict=True)):
        declared = after._version > versions[index] or call.is_buffer(index)
        if is_written(before, after) and not (declared or _declares_writes(call)):
            lines = [
                f"before = arg{index}.clone()",
                call.source(),
                _UNCHANGED.format(f"arg{index}"),
            ]
            raise Wrong(
                "an input is changed in secret",
                f"changes {ev.name_of(call, index)}, though neither its name, its schema nor the "
                "tensor's version counter says so",
                call.script([*ev.input_lines(call), *lines]),
            )
    for position, out in enumerate(outputs):
        for index, tensor in enumerate(inputs):
            if _shares_in_secret(out, tensor):
                raise Wrong(
                    "an output shares an input's memory in secret",
                    f"returns a tensor that shares memory with {ev.name_of(call, index)}, but is "
                    "no view of it: autograd will miss a write to either",
                    call.script([*ev.input_lines(call), *_alias_lines(call, position, index)]),
                )


def _shares_in_secret(out: Any, tensor: Tensor) -> bool:
    """A view shares its base's version counter too, and so does the result of `detach`."""
    if not (isinstance(out, Tensor) and out.layout == torch.strided and out.numel()):
        return False
    memory = tensor.untyped_storage()
    if not memory.data_ptr() <= out.data_ptr() < memory.data_ptr() + memory.nbytes():
        return False
    version = tensor._version
    torch.autograd.graph.increment_version(out)
    return tensor._version == version


def _alias_lines(call: Call, position: int, index: int) -> list[str]:
    return [
        f"out = {call.results_source(held=False)}[{position}]",
        f"before, version = arg{index}.clone(), arg{index}._version",
        "out[(0,) * out.ndim] = not out[(0,) * out.ndim]",
        f"unseen = arg{index}._version == version and not torch.equal(arg{index}, before)",
        'assert not unseen, "a write to the output changed the input, and autograd was not told"',
    ]


def _probe_backward(call: Call, wanted: Sequence[int]) -> None:
    """Other nodes of the graph may hold the same tensors, so no version counter excuses this."""
    inputs = call.inputs()
    leaves = [inputs[index].requires_grad_() for index in wanted]
    outs = tracked_in(call.apply(inputs))
    upstream = [torch.rand(out.shape).to(out) for out in outs]
    watched = {f"arg{i}": (ev.name_of(call, i), inputs[i]) for i in range(len(inputs))}
    watched = {key: pair for i, (key, pair) in enumerate(watched.items()) if not call.is_buffer(i)}
    watched |= {f"outs[{k}]": ("its output", out) for k, out in enumerate(outs)}
    watched |= {f"upstream[{k}]": ("the upstream gradient", g) for k, g in enumerate(upstream)}
    copies = {key: tensor.detach().cpu().clone() for key, (_, tensor) in watched.items()}
    ev.grad(outs, leaves, upstream)
    for key, (name, tensor) in watched.items():
        if tensor.layout == torch.strided and is_written(copies[key], tensor):
            *steps, backward = ev.pass_lines(call, wanted)
            lines = [*steps, f"before = {key}.clone()", backward, _UNCHANGED.format(key)]
            raise Wrong(
                "the backward pass overwrites a tensor that it does not own",
                f"overwrites {name}, which other code may still need",
                call.script([*ev.input_lines(call), *lines]),
            )
