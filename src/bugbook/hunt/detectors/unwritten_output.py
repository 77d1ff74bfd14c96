"""With a dimension made empty, the outputs do not depend on what fresh memory held."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from bugbook import drygpu
from bugbook.hunt.cases import DRY
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong, device_at
from bugbook.hunt.cases.comparing import difference, values
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import may_hold_indices, require_example, runs, screen
from bugbook.hunt.cases.passes import Op, Pass

# A sweep's dry GPUs have no values, but a write that never happens shows there.
TRAITS = {"also_on_dry_gpus": True}
MARKS = (0x00, 0xFF)  # read as 0, and as NaN or -1
_MARKED_GPU_BYTES = 2**18

Dims = frozenset[tuple[int, int]]  # each a tensor's index and one of its dims


def with_marked_memory(op: Op, inputs: list[Tensor], run: Pass, mark: int) -> list[Any]:
    """Run a pass while glibc's malloc fills all new memory with the byte `mark`."""
    libc, m_perturb = ctypes.CDLL(None), -6
    libc.mallopt(m_perturb, 0x100 | mark ^ 0xFF)  # it fills with the complement, and 0 means off
    try:
        bytearray(2**16)  # makes malloc sort its free blocks; an unsorted one may go unmarked
        return run(op, inputs)
    finally:
        libc.mallopt(m_perturb, 0)


def with_marked_gpu_memory(
    op: Op, inputs: list[Tensor], run: Pass, mark: int, sizes: Sequence[int]
) -> list[Any]:
    """Run a pass once the caching allocator's free blocks are full of the byte `mark`."""
    torch.cuda.empty_cache()
    used = [torch.full((size,), mark, dtype=torch.uint8).to(inputs[0].device) for size in sizes]
    del used  # the allocator hands these out again, mark and all
    return [x.detach().cpu() if torch.is_tensor(x) else x for x in run(op, inputs)]


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.operands:
        raise DoesNotApply("it takes no tensor")
    device = device_at(place)
    examples = [(on_host, on_host.on(device)) for on_host in call.passes()]
    for dims in _dims_to_empty(call):
        for on_host, example in examples:
            mutated = _emptied(example, dims)
            probe = partial(_probe, on_host, example, mutated, place)
            yield Case(mutated, probe, partial(_is_valid, call, mutated, dims))


def _dims_to_empty(call: Call) -> list[Dims]:
    """The sets of dims to try: none, each with those that may have to match it, and each alone."""
    shapes = [call.tensors[index].shape for index in call.operands]
    every = [(t, d) for t, shape in enumerate(shapes) for d, size in enumerate(shape) if size]
    linked: list[Dims] = []
    for t, d in every:
        alike = [(u, e) for u, e in every if shapes[u][e] == shapes[t][d]]
        linked += [
            frozenset(alike),
            frozenset((u, e) for u, e in alike if e == d),
            frozenset((u, e) for u, e in alike if e - len(shapes[u]) == d - len(shapes[t])),
        ]
    squares = [
        frozenset({(t, d), (u, e)})
        for (t, d), (u, e) in pairwise(every)
        if t == u and shapes[t][d] == shapes[u][e]
    ]
    return list(dict.fromkeys([frozenset(), *linked, *squares, *(frozenset({d}) for d in every)]))


def _emptied(call: Call, dims: Dims) -> Call:
    tensors = list(call.tensors)
    for index, dim in dims:
        tensors[index] = tensors[index].narrow(dim, 0, 0)
    return call.with_tensors(tensors)


def _is_valid(example: Call, mutated: Call, dims: Dims) -> bool:
    """Whether the input is valid. For a GPU the CPU has taken it; otherwise this is a guess."""
    if not dims or (mutated.device != "cpu" and runs(example)):
        return True
    sizes = {example.tensors[index].size(dim) for index, dim in dims}
    operands = [mutated.tensors[index] for index in mutated.operands]
    for tensor in operands:
        if may_hold_indices(tensor) or (len(operands) > 1 and sizes & set(tensor.shape)):
            return False  # it may point into an emptied dim, or have had to match one
    try:
        mutated.on("meta").forward.run()
    except Exception as error:
        # An operator with no shape rules for the meta device has not called the input invalid.
        return isinstance(error, NotImplementedError) or "meta" in str(error).lower()
    return True


def _probe(on_host: Call, example: Call, mutated: Call, place: str) -> None:
    if place == "cpu" and not _marks_reach_tensors():
        raise CannotRun("fresh memory can be marked only where torch uses glibc's malloc")
    require_example(on_host, example)
    screen(on_host, mutated)
    if place == DRY:
        before = drygpu.launches(0)
        mutated.run()
        if drygpu.launches(0) > before:
            return  # the host code was content, and no more can be seen
    first, second = (_run_marked(mutated, mark) for mark in MARKS)
    if differs := difference(second, first):
        if difference(_run_marked(mutated, MARKS[0]), first):
            raise CannotRun("two runs with the same mark give different results")
        what = "a gradient" if mutated.backward else "an output"
        raise Wrong(
            f"{what} holds uninitialised memory",
            f"gives {differs.words} when newly allocated memory holds garbage instead of zeros",
            script(
                expected=_marked(mutated, MARKS[0]),
                actual=_marked(mutated, MARKS[1]),
                check=differs.assertion,
            ),
        )


def _marked(call: Call, mark: int) -> Experiment:
    if call.device == "cpu":
        return Experiment(call, with_marked_memory, run=call.own_pass, mark=mark)
    sizes = _blocks_to_mark(call)
    return Experiment(call, with_marked_gpu_memory, run=call.own_pass, mark=mark, sizes=sizes)


def _run_marked(call: Call, mark: int) -> list[Any]:
    if call.device != "cpu" and torch.cuda.memory_allocated(call.device):
        gc.collect()  # a tensor that an old traceback holds would split the block to be marked
    return values(_marked(call, mark).run())


def _blocks_to_mark(call: Call) -> list[int]:
    size = 8 * sum(tensor.nbytes for tensor in call.tensors)
    if size < _MARKED_GPU_BYTES:
        return [_MARKED_GPU_BYTES]
    # The allocator serves requests of up to 1 MiB from one pool, and larger ones from another.
    # The small blocks fill what the inputs leave of their segment.
    return [2**16] * 16 + [2**20, 2**20, size + 2**20]


@cache
def _marks_reach_tensors() -> bool:
    if not hasattr(ctypes.CDLL(None), "mallopt"):
        return False
    empty = Call(torch.empty, (4096,), {"dtype": torch.uint8}, "torch.empty")
    return all(bool((_run_marked(empty, mark)[0] == mark).all()) for mark in MARKS)
