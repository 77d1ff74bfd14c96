"""Give Triton's launches values. A kernel is compiled and launched, and then interpreted."""

import itertools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime import interpreter

from . import standin, tensors, triton_interpreter
from .standin import BEGUN, INEXACT, LAUNCHED, OUTSIDE, UNKNOWN

_BEFORE_ARGUMENTS = 6  # the stream, the function, two kinds of metadata and two hooks
_lock = threading.RLock()  # the interpreter changes triton.language while it runs


def install() -> None:
    prepare, launch = CudaLauncher.__init__, CudaLauncher.__call__

    def remember(launcher: Any, source: Any, metadata: Any) -> None:
        prepare(launcher, source, metadata)
        launcher.dry_source, launcher.dry_debug = source, metadata.debug

    def launch_and_interpret(launcher: Any, x: int, y: int, z: int, *rest: Any) -> None:
        caller = standin.exchange_progress(BEGUN)
        try:
            launch(launcher, x, y, z, *rest)
            if caller == OUTSIDE and x * y * z:
                with torch._C.DisableTorchFunction():
                    _compute(launcher, (x, y, z), rest[_BEFORE_ARGUMENTS:])
        finally:
            # Within an operator of torch's, that operator's CPU kernel gives the values.
            standin.exchange_progress(LAUNCHED if caller == BEGUN else caller)

    CudaLauncher.__init__, CudaLauncher.__call__ = remember, launch_and_interpret
    _take_no_timings()


def _compute(launcher: Any, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
    source = launcher.dry_source
    # Nothing says which arguments a kernel writes, so each counts as both read and written.
    given = tensors.on_gpu([getattr(x, "base", x) for x in tensors.leaves(arguments)])
    known = tensors.content(given) != UNKNOWN and all(tensors.claim(x, INEXACT) for x in given)
    try:
        if known:
            with _lock, standin.cpu_kernel(), numpy.errstate(all="ignore"):
                _interpret(source, grid, arguments, launcher.dry_debug)
    except Exception as error:
        known = False
        if isinstance(error, AssertionError):
            standin.note("cpu-failed", f"{source.name} raised AssertionError")
            raise RuntimeError(f"an assert in {source.name} failed on a dry GPU: {error}") from None
        what = f"the Triton kernel {source.name}, which its interpreter cannot run ({error})"
        raise standin.unsupported(what) from error
    finally:
        for x in () if known else given:
            tensors.claim(x, UNKNOWN)


def _interpret(source: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], debug: bool) -> None:
    scope = triton_interpreter.start_interpreting(debug)
    try:
        kinds = [source.signature.get(name, "constexpr") for name in source.fn.arg_names]
        values = list(itertools.starmap(_argument, zip(kinds, arguments, strict=True)))
        kernel = triton_interpreter.interpreted(source.fn)
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for program in itertools.product(*map(range, grid)):
            interpreter.interpreter_builder.set_grid_idx(*program)
            kernel(*values)
    finally:
        scope.restore()


def _argument(kind: Any, value: Any) -> Any:
    """The value as the compiled kernel has it, with the type that its signature gives."""
    if isinstance(kind, tuple):
        return tuple(map(_argument, kind, value))
    if kind == "constexpr":
        return value
    if kind.startswith("tensordesc"):
        raise NotImplementedError("it takes a tensor descriptor")
    dtype = tl.str_to_ty(kind, None)
    if dtype.is_ptr():
        address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
        value = standin.host_address(address)
    elif isinstance(value, Tensor):
        value = value.item()
    return triton_interpreter.scalar(value, dtype)


def _take_no_timings() -> None:
    def do_bench(call: Callable[[], object], *_: Any, quantiles: Any = None, **__: Any) -> Any:
        call()
        return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan

    def tied(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """The first configuration that can be launched wins."""
        return numpy.nan_to_num(bench(tuner, *args, **kwargs), posinf=math.inf).tolist()

    bench = triton.runtime.Autotuner._bench
    triton.testing.do_bench, triton.runtime.Autotuner._bench = do_bench, tied
