"""Run an operator on the CPU as its CUDA kernel would: in wider floats, from its generator."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from . import standin
from .substitutes import SUBSTITUTES
from .tensors import CPU, leaves, map_leaves

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
# For halves, the CPU's kernels of these are very slow, or save other types for the backward pass.
_ALWAYS_WIDENED = re.compile(r"mm|mv|convolution|(?<!cudnn_batch)_norm|softmax|attention|_cell")
_LACKS_TYPE = re.compile(r"Half|BFloat16")
_CPU_KEYS = ("CPU", "SparseCPU", "SparseCsrCPU", "NestedTensorCPU")
_generator_lock = threading.RLock()


class NoCpuKernel(RuntimeError):
    pass


def run(
    op: Any, arguments: dict[str, Any], positional: int, seed: int | None, device: torch.device
) -> Any:
    """Call `op`, with the first `positional` arguments by position. It may write to them."""
    given = leaves(list(arguments.values()))
    function = _implementation(op, device, any(getattr(x, "is_nested", False) for x in given))

    def call(arguments: dict[str, Any]) -> Any:
        values = list(arguments.items())
        with nullcontext() if seed is None else _seeded(seed):
            return function(
                *(value for _, value in values[:positional]), **dict(values[positional:])
            )

    dtypes = [getattr(x, "dtype", x) for x in given if isinstance(x, Tensor | torch.dtype)]
    half = next((dtype for dtype in dtypes if dtype in _WIDER), None)
    try:
        with standin.cpu_kernel():
            if not (half and _ALWAYS_WIDENED.search(op.name())):
                try:
                    return call(arguments)
                except RuntimeError as error:
                    if not (half and _LACKS_TYPE.search(str(error))):
                        raise
            return _widened(op, call, arguments, half)
    except (RuntimeError, IndexError, ValueError) as error:
        if device != CPU or str(error).startswith("Could not run"):
            raise NoCpuKernel from error
        standin.note("cpu-failed", f"{op} raised {type(error).__name__}")
        words = f"{error} (from the CPU's kernel, which computes {op} for a dry GPU)"
        raise type(error)(words) from None


@cache
def _implementation(op: Any, device: torch.device, nested: bool) -> Callable[..., Any]:
    substitute = SUBSTITUTES.get(op.name().removeprefix("aten::"))
    # Attention's substitutes read their seed, which the meta device cannot give them.
    if substitute and not nested and (device == CPU or "attention" not in op.name()):
        return substitute
    has_kernel = partial(torch._C._dispatch_has_computed_kernel_for_dispatch_key, op.name())
    if any(map(has_kernel, _CPU_KEYS)) or device != CPU:
        return partial(torch._C._dispatch_call_boxed, op._handle)
    if decomposition := torch._decomp.decomposition_table.get(op):
        return decomposition
    raise NoCpuKernel


def _widened(op: Any, call: Callable[..., Any], arguments: dict[str, Any], half: Any) -> Any:
    narrow: dict[int, Tensor] = {}

    def widen(x: Any) -> Any:
        if isinstance(x, Tensor) and x.dtype in _WIDER:
            wide = x.to(_WIDER[x.dtype])
            narrow[id(wide)] = x
            return wide
        return _WIDER.get(x, x) if isinstance(x, torch.dtype) else x

    def narrowed(x: Any) -> Any:
        """Give a library's result its input's type. Others are converted as they are stored."""
        if id(x) in narrow:
            return narrow[id(x)]
        if not (isinstance(x, Tensor) and re.search("convolution|fft|cudnn", op.name())):
            return x
        if not (x.is_floating_point() or x.is_complex()):  # a seed
            return x
        real = torch.float16 if half.is_complex else half
        return x.to(torch.complex32 if x.is_complex() else real)

    wide = {name: map_leaves(widen, value) for name, value in arguments.items()}
    if "half_to_float" in wide:
        wide["half_to_float"] = False
    values = call(wide)
    written = [a.name for a in op._schema.arguments if a.alias_info or "running_" in a.name]
    for x in leaves([wide.get(name) for name in written]):
        if id(x) in narrow:
            narrow[id(x)].resize_(x.shape).copy_(x)
    return map_leaves(narrowed, values)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the default generator for a block, since some random operators take no other."""
    with _generator_lock:
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(state)
