"""No input changes unless the operator says so, and no output shares its memory in secret."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import Case, DoesNotApply, Wrong
from bugbook.hunt.cases.comparing import bytes_of
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import guarded_case, with_working_gradients
from bugbook.hunt.cases.layouts import TRANSPOSED
from bugbook.hunt.cases.passes import Op, random_like, tracked

TRAITS = {"examples": 7}


def written_in_secret(op: Op, inputs: list[Tensor]) -> list[int]:
    """The indexes of the inputs that change while their version counters do not."""
    before, versions = [bytes_of(x) for x in inputs], [x._version for x in inputs]
    op(*inputs)
    unchanged = [index for index, x in enumerate(inputs) if x._version == versions[index]]
    return [index for index in unchanged if not torch.equal(bytes_of(inputs[index]), before[index])]


def shared_in_secret(op: Op, inputs: list[Tensor]) -> list[int]:
    """The indexes of the inputs whose memory an output shares, but not their version counter."""
    outs = [out for out in op(*inputs) if torch.is_tensor(out) and out.layout == torch.strided]
    shared = []
    for out in outs:
        for index, x in enumerate(inputs):
            memory, version = x.untyped_storage(), x._version
            if out.numel() and 0 <= out.data_ptr() - memory.data_ptr() < memory.nbytes():
                torch.autograd.graph.increment_version(out)  # as a write to it would
                if x._version == version:
                    shared.append(index)
    return shared


def written_by_backward(op: Op, inputs: list[Tensor]) -> list[tuple[str, int]]:
    """The tensors that the backward pass changes, though other nodes of a graph may need them."""
    leaves, outs = tracked(inputs), tracked(op(*inputs))
    upstream = [random_like(out) for out in outs]
    groups = {"input": inputs, "output": outs, "upstream": upstream}
    watched = {(name, i): x for name, group in groups.items() for i, x in enumerate(group)}
    before = {key: bytes_of(x) for key, x in watched.items() if x.layout == torch.strided}
    torch.autograd.grad(outs, leaves, upstream, allow_unused=True)
    return [key for key in before if not torch.equal(bytes_of(watched[key]), before[key])]


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not any(tensor.numel() for tensor in call.tensors):
        raise DoesNotApply("it takes no tensor that has elements")
    # An operator may work on a copy only because it had to convert the layout or the dtype.
    variants = [call]
    if any(map(TRANSPOSED.fits, call.tensors)):
        tensors = [TRANSPOSED.change(x) if TRANSPOSED.fits(x) else x for x in call.tensors]
        variants.append(call.with_tensors(tensors))
    for dtype in (torch.float32, torch.float64):
        if any(t.is_floating_point() and t.dtype != dtype for t in call.tensors):
            variants.append(call.with_dtype(dtype))
    for example in call.passes():
        probe = _probe_backward if example.backward else _probe_forward
        for variant in variants:
            yield guarded_case(example, place, probe, _experiments, variant)


def _call(example: Call, variant: Call) -> Call:
    call = variant.on(example.device)
    if example.backward:
        return call.with_backward(with_working_gradients(example).tracked)
    return replace(call, returned_only=True)


def _experiments(example: Call, variant: Call) -> list[Experiment]:
    return [Experiment(_call(example, variant))]


def _probe_forward(example: Call, variant: Call) -> None:
    call = _call(example, variant)
    writes, shares = Experiment(call, written_in_secret), Experiment(call, shared_in_secret)
    for index in () if _declares_writes(call) else writes.run():
        if not call.is_buffer(index):
            raise Wrong(
                "an input is changed in secret",
                f"changes {call.name_of(index)}, though neither its name, its schema nor the "
                "tensor's version counter says so",
                script(
                    written=writes, check=f'assert {index} not in written, "arg{index} changed"'
                ),
            )
    if shared := shares.run():
        check = 'assert not shared, f"autograd will miss a write to the inputs at {shared}"'
        raise Wrong(
            "an output shares an input's memory in secret",
            f"returns a tensor that shares memory with {call.name_of(shared[0])}, but is "
            "no view of it: autograd will miss a write to either",
            script(shared=shares, check=check),
        )


def _declares_writes(call: Call) -> bool:
    function = getattr(call.function, "_opoverload", call.function)
    schemas = getattr(function, "_schemas", {"": getattr(function, "_schema", None)}).values()
    name = getattr(function, "__name__", "").partition(".")[0]
    in_place = name.endswith("_") and not name.endswith("__")
    return in_place or "out" in call.kwargs or any(s and s.is_mutable for s in schemas)


def _probe_backward(example: Call, variant: Call) -> None:
    call = _call(example, variant)
    writes = Experiment(call, written_by_backward)
    for group, index in writes.run():
        if group == "input" and call.is_buffer(index):
            continue
        others = {"output": "its output", "upstream": "the upstream gradient"}
        name = others.get(group) or call.name_of(index)
        check = f'assert ("{group}", {index}) not in written, "the backward pass overwrote it"'
        raise Wrong(
            "the backward pass overwrites a tensor that it does not own",
            f"overwrites {name}, which other code may still need",
            script(written=writes, check=check),
        )
