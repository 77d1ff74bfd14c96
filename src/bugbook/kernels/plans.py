"""Plan a launch once for each layout, and repeat it without Triton's dispatch."""

from functools import lru_cache
from operator import itemgetter
from typing import Any

import torch
import triton
from torch import Tensor
from triton import knobs
from triton.compiler import CompiledKernel

MAX_PLANS = 1024
# Decorates a function from sizes and strides to a Launch. It takes no tensor, so none is kept.
cache_plans = lru_cache(maxsize=MAX_PLANS)
# The releases whose launchers are known to take the arguments that `Launch.run` gives them.
_KNOWN_LAUNCHER = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))


class Launch:
    """`kernel[(programs,)](*arguments, **constants)`, to be made many times.

    An argument given as the type `Tensor` or `int` is left open, and `run` fills those in, in
    order. The kernel must declare an open `int` as `tl.int64` and `do_not_specialize`, or Triton
    would compile its first value in. Like any Triton launch, it goes to the current device.
    """

    def __init__(self, kernel: Any, programs: int, *arguments: object, **constants: int) -> None:
        self.kernel, self._grid = kernel, (programs, 1, 1)
        self._constants = constants | {"enable_fp_fusion": True}  # Triton 3.9 warns if it is unsaid
        self._positional = len(arguments)
        # A compiled kernel takes every parameter by position, the constants included.
        self._fixed = (*arguments, *(constants[n] for n in kernel.arg_names[len(arguments) :]))
        gaps = [i for i, given in enumerate(arguments) if given is Tensor or given is int]
        count = len(self._fixed)
        self._fill = itemgetter(*(count + gaps.index(i) if i in gaps else i for i in range(count)))
        self._tensors = [place for place, i in enumerate(gaps) if arguments[i] is Tensor]
        self._compiled: dict[tuple[object, ...], Any] = {}

    def run(self, *values: Any) -> None:
        arguments = self._fill(self._fixed + values)
        device = torch._C._cuda_getDevice() if values[0].is_cuda else -1
        key: tuple[object, ...] = (device,)
        for i in self._tensors:  # all that Triton specialises a pointer on
            key += (values[i].dtype, values[i].data_ptr() % 16 == 0)
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self.kernel[self._grid](*arguments[: self._positional], **self._constants)
            if isinstance(compiled, CompiledKernel):  # the interpreter has none
                self._compiled[key] = compiled
        elif _KNOWN_LAUNCHER and not _has_hooks():
            # The same as the next branch, but faster: the three Nones skip the hooks' work.
            compiled.run(
                *self._grid, torch._C._cuda_getCurrentRawStream(device),
                compiled.function, compiled.packed_metadata, None, None, None, *arguments,
            )  # fmt: skip
        else:
            compiled[self._grid](*arguments)


def _has_hooks() -> bool:
    """Whether a profiler has asked Triton to tell it of each launch."""
    before, after = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
    return bool(getattr(before, "calls", before) or getattr(after, "calls", after))
