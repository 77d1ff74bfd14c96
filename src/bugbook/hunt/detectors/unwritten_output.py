"""With a dimension made empty, the outputs do not depend on what fresh memory held."""

import ctypes
import gc
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch

from bugbook.drygpu import counters
from bugbook.hunt.cases import DRY
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import (
    CannotRun,
    Case,
    DoesNotApply,
    Wrong,
    device_at,
    may_hold_indices,
    require_example,
    runs,
    screen,
)
from bugbook.hunt.cases.comparing import (
    Difference,
    difference,
    values,
)

# A sweep's dry GPUs have no values, but a write that never happens shows there.
TRAITS = {"also_on_dry_gpus": True}
MARKS = (0x00, 0xFF)  # read as 0, and as NaN or -1
_M_PERTURB = -6
_MARKED_GPU_BYTES = 2**18

Dims = frozenset[tuple[int, int]]  # each a tensor's index and one of its dims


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
    """None; then each dim with those that probably must match it; then each dim alone."""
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
    """A GPU gets only what the CPU took. When the CPU itself crashed, this is a cautious guess."""
    if not dims or (mutated.device != "cpu" and runs(example)):
        return True
    sizes = {example.tensors[index].size(dim) for index, dim in dims}
    operands = [mutated.tensors[index] for index in mutated.operands]
    for tensor in operands:
        if may_hold_indices(tensor) or (len(operands) > 1 and sizes & set(tensor.shape)):
            return False  # it may point into an emptied dim, or have had to match one
    try:
        mutated.on("meta").with_backward(False).run()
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
        before = counters.launches(0)
        mutated.run()
        if counters.launches(0) > before:
            return  # the host code was content, and no more can be seen
    first, second = (_run_marked(mutated, mark) for mark in MARKS)
    if differs := difference(second, first):
        if difference(_run_marked(mutated, MARKS[0]), first):
            raise CannotRun("two runs with the same mark give different results")
        what = "a gradient" if mutated.backward else "an output"
        raise Wrong(
            f"{what} holds uninitialised memory",
            f"gives {differs.words} when newly allocated memory holds garbage instead of zeros",
            _script(mutated, differs),
        )


def _run_marked(call: Call, mark: int) -> list[Any]:
    if call.device != "cpu":
        if torch.cuda.memory_allocated(call.device):
            gc.collect()  # a tensor that an old traceback holds would split the block to be marked
        torch.cuda.empty_cache()
        sizes = _blocks_to_mark(call)
        blocks = [torch.full((size,), mark, dtype=torch.uint8).to(call.device) for size in sizes]
        del blocks  # back to the caching allocator, which hands them out again
        return values(call.run())
    _libc().mallopt(_M_PERTURB, _perturbation(mark))
    try:
        return values(call.run())
    finally:
        _libc().mallopt(_M_PERTURB, 0)


def _perturbation(mark: int) -> int:
    """glibc fills with the complement of the low byte. The high bit keeps it from being 0: off."""
    return 0x100 | (mark ^ 0xFF)


def _blocks_to_mark(call: Call) -> list[int]:
    size = 8 * sum(tensor.nbytes for tensor in call.tensors)
    # The allocator serves requests of up to 1 MiB from one pool, and larger ones from another.
    return [_MARKED_GPU_BYTES] if size < _MARKED_GPU_BYTES else [2**20, 2**20, size + 2**20]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _marks_reach_tensors() -> bool:
    if not hasattr(_libc(), "mallopt"):
        return False
    empty = Call(torch.empty, (4096,), {"dtype": torch.uint8}, "torch.empty")
    return all(bool((_run_marked(empty, mark)[0] == mark).all()) for mark in MARKS)


def _script(call: Call, found: Difference) -> str:
    if call.device == "cpu":
        imports = ["ctypes"]
        marking = [
            "# glibc's malloc now fills all new memory with the byte `mark` (M_PERTURB).",
            f"ctypes.CDLL(None).mallopt({_M_PERTURB}, 0x100 | mark ^ 0xFF)",
        ]
        result = "run({})"
    else:
        imports = []
        block = f'torch.full((size,), mark, dtype=torch.uint8).to("{call.device}")'
        marking = [
            "torch.cuda.empty_cache()",
            f"used = [{block} for size in {_blocks_to_mark(call)}]",
            "del used  # the caching allocator hands these out again, mark and all",
        ]
        result = "torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, run({}))"
    both = [f"zeros = {result.format('0x00')}", f"garbage = {result.format('0xFF')}"]
    if call.device == "cpu":
        undo = f"ctypes.CDLL(None).mallopt({_M_PERTURB}, 0)"
        both = ["try:", *(f"    {line}" for line in both), "finally:", f"    {undo}"]
    return call.script(
        [
            *call.function_lines("def run(mark):", marking),
            "",
            *both,
            found.check_line("garbage", "zeros"),
        ],
        imports,
    )
