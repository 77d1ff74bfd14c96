"""Wrap each CUDA kernel of torch's: its own host code runs first, and the CPU finishes the job.

A dispatch mode would be simpler, but torch takes other paths while one is active.
"""

import ctypes
import re
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from . import nan_reads, standin, tensors
from .call import NeedsValues, OperatorCall
from .cpu import NoCpuKernel
from .standin import BEGUN, LAUNCHED, OUTSIDE, STOPPED

_KEYS = ("CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA")
# These have one implementation for all devices, which launches kernels or needs cuDNN.
_ALSO = ("convolution", "convolution_backward", "_convolution", "copy_", "ldexp", "ldexp_")
_ALLOCATORS = ("aten::empty.memory_format", "aten::empty_strided")
# These launch nothing, and change or describe the very tensor that they are given.
_LEFT_ALONE = re.compile(
    r"aten::(resize_|set_|record_stream|is_set_to|_coalesced_|is_coalesced|_nnz|sparse_dim"
    r"|dense_dim|_nested_tensor_(size|strides|storage_offsets)|_sparse_coo_tensor_with_dims\w*"
    r"|sparse_resize\w*|resize_as_sparse_)(\.|$)"
)

# Python is handed the 2 of `x * 2` as a number, where C++ has a tensor that is marked as one.
# Only within this guard does torch turn it back, and it has no Python name.
_torch_python = ctypes.PyDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_python.so"))
_allow_numbers = _torch_python["_ZN5torch3jit29ToIValueAllowNumbersAsTensorsC1Eb"]
_restore_numbers = _torch_python["_ZN5torch3jit29ToIValueAllowNumbersAsTensorsD1Ev"]
# Python cannot be handed such a number that is on a GPU at all, which stops the host of `2**x`.
_NUMBER_ON_GPU = "jit/python/pybind_utils.cpp"

_libraries: dict[str, torch.library.Library] = {}
_seen: set[str] = set()


def install() -> None:
    _wrap_new_operators(lambda name: name.startswith("aten::"))
    load = torch.ops.load_library

    def load_and_wrap(path: str) -> None:
        """Load an extension, whose operators get values where it has CPU kernels for them."""
        _seen.update(torch._C._dispatch_get_all_op_names())
        load(path)
        _wrap_new_operators(lambda name: True)

    torch.ops.load_library = load_and_wrap  # type: ignore[method-assign]
    hide_from_dynamo(Kernel.__call__)


def register(name: str, key: str, kernel: Callable[..., Any]) -> None:
    namespace = name.partition("::")[0]
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it overrides a kernel
        _libraries[namespace].m.impl(name, key, kernel, True)  # type: ignore[union-attr]


def _wrap_new_operators(wanted: Callable[[str], bool]) -> None:
    for name in torch._C._dispatch_get_all_op_names():
        if name in _seen or not wanted(name) or _LEFT_ALONE.match(name):
            continue
        _seen.add(name)
        keys = {key for key in _KEYS if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}
        if name.removeprefix("aten::").partition(".")[0] in _ALSO:
            keys.add("CUDA")
        if keys and not _is_view(name):
            for key in keys:
                register(name, key, Kernel(name, key))


def _is_view(name: str) -> bool:
    base, _, overload = name.partition(".")
    returns = torch._C._get_schema(base, overload).returns
    return any(result.alias_info and not result.alias_info.is_write for result in returns)


def hide_from_dynamo(function: Any) -> None:
    """Keep Dynamo from compiling our frames, between the graphs of a compiled function."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class Kernel:
    """Takes the place of one CUDA kernel in torch's dispatcher."""

    def __init__(self, name: str, key: str) -> None:
        self._name = name
        self._host_code: Any = torch.library.get_kernel(name, key)
        self._allocates = name in _ALLOCATORS and key == "CUDA"
        self._may_read_nan = nan_reads.ENABLED and name in nan_reads.READERS

    @cached_property
    def _op(self) -> Any:
        namespace, base, overload, *_ = [*re.split(r"::|\.", self._name), "default"]
        return getattr(getattr(getattr(torch.ops, namespace), base), overload)

    def __call__(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard = ctypes.create_string_buffer(8)
        _allow_numbers(guard, True)
        try:
            with torch._C.DisableTorchFunction():
                return self._run(keys, args, kwargs)
        except Exception as error:
            if not sys.flags.dev_mode:  # a GPU's traceback has no frames of ours
                error.__traceback__ = None
            raise
        finally:
            _restore_numbers(guard)

    def _run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        caller = standin.exchange_progress(BEGUN)
        if caller >= LAUNCHED or self._allocates:
            # Once an operator has launched a kernel, the CPU redoes all of it, this part included.
            standin.exchange_progress(caller)
            result = self._host_code.call_boxed(keys, *args, **kwargs)
            if self._allocates:
                standin.recycle(result.data_ptr(), tensors.extent(result))
            return result
        try:
            reads = self._may_read_nan and caller == OUTSIDE
            if reads and (nan := nan_reads.nan_for(args)) is not None:
                return nan
            call, result, refusal = OperatorCall(self._op, args, kwargs), None, None
            try:
                result = self._host_code.call_boxed(keys, *args, **kwargs)
            except Exception as error:
                if standin.exchange_progress(BEGUN) != STOPPED and _NUMBER_ON_GPU not in str(error):
                    raise _plain(error) from error.__cause__  # torch's own refusal, as on a GPU
                refusal = str(error)
                standin.clear_error()
            if refusal is None and standin.exchange_progress(BEGUN) == BEGUN:
                return result
            try:
                return call.fill(result) if refusal is None else call.replace()
            except NeedsValues as error:
                if caller == OUTSIDE:
                    standin.note("unknown-read")
                    raise RuntimeError(str(error)) from None
                caller = STOPPED  # the calling operator may know its shapes without them
                raise
            except NoCpuKernel:
                if caller == OUTSIDE:
                    raise standin.unsupported(f"{self._name}, which has no CPU kernel") from None
                caller = LAUNCHED if refusal is None else STOPPED  # the calling operator may have
                if refusal is not None:
                    raise
                return result
        finally:
            standin.exchange_progress(caller)


def _plain(error: Exception) -> Exception:
    """Remove CUDA's advice on debugging kernels from an error of the stand-in's."""
    found = re.match(r"CUDA error: (.* on a dry GPU.*)", str(error))
    return RuntimeError(found[1]) if found else error
