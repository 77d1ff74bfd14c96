"""Add to Triton's interpreter what everyday kernels need and it lacks.

It computes with the bits of a bfloat16 as if they were an integer, has no libdevice, and calls a
reduction's function once for each element.
"""

import dataclasses
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy
import torch
import triton
import triton.language as tl
from triton.language import core  # noqa: F401 (the interpreter patches the modules that it sees)
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

_SAME_AS_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 "
    "expm1 floor fmod hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt "
    "signbit sin sinh sqrt tan tanh trunc"
)
_LIBDEVICE: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_AS_TORCH.split()},
    **dict.fromkeys(("rint", "nearbyint"), torch.round),
    **dict.fromkeys(("finitef", "isfinited"), torch.isfinite),
    **dict.fromkeys(("div_rn", "fast_dividef"), torch.div),
    "llrint": lambda x: x.round().long(),
    "fast_expf": torch.exp,
    "mul_rn": torch.mul,
    "add_rn": torch.add,
    "sqrt_rn": torch.sqrt,
    "fma": lambda x, y, z: x * y + z,
    "erfcx": torch.special.erfcx,
}
_RESULT_TYPES = {torch.bool: tl.int1, torch.int64: tl.int64}


def start_interpreting(debug: bool) -> Any:
    """Patch Triton to interpret. Returns a scope, whose `restore` lets it compile again."""
    scope, builder = interpreter._patch_lang(start_interpreting), interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, debug=debug, sanitize_overflow=False)
    scope.set_attr(builder, "options", options)
    scope.set_attr(triton.JITFunction, "__call__", lambda f, *a, **k: interpreted(f)(*a, **k))
    scope.set_attr(builder, "cast_impl", partial(_cast, builder.cast_impl))
    scope.set_attr(builder, "get_bf16", lambda value: scalar(value, tl.bfloat16).handle)
    for name in ("binary_op", "unary_op", "create_fma", "create_dot"):
        scope.set_attr(builder, name, partial(_through_float32, getattr(builder, name)))
    scope.set_attr(interpreter.ReduceOps, "apply_impl", _reduce)
    for module in (libdevice, cuda_libdevice):
        for name in _functions_of(module):
            scope.set_attr(module, name, partial(_from_libdevice, name))
    return scope


@cache
def _functions_of(module: Any) -> list[str]:
    return [name for name, _ in inspect.getmembers(module, inspect.isfunction)]


def interpreted(function: Any) -> Any:
    known = interpreter.InterpretedFunction.rewritten_fn.get(function.fn)
    return known or interpreter.InterpretedFunction(function.fn).rewrite()


def scalar(value: Any, dtype: Any) -> Any:
    if dtype == tl.bfloat16:
        return tl.tensor(_to_bfloat16(numpy.array([value], numpy.float32)), dtype)
    data = numpy.array([value]).astype(interpreter._get_np_dtype(dtype))
    return tl.tensor(TensorHandle(data, dtype), dtype)


def _to_bfloat16(data: Any) -> Any:
    rounded = torch.from_numpy(numpy.array(data, numpy.float32)).bfloat16()
    return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)


def _widened(x: Any) -> Any:
    if not (isinstance(x, TensorHandle) and x.dtype.scalar == tl.bfloat16):
        return x
    return TensorHandle((x.data.astype(numpy.uint32) << 16).view(numpy.float32), tl.float32)


def _cast(cast: Callable[..., Any], x: Any, dtype: Any) -> Any:
    x = _widened(x)
    return _to_bfloat16(x.data) if dtype.scalar == tl.bfloat16 else cast(x, dtype)


def _through_float32(operation: Callable[..., Any], *operands: Any) -> Any:
    result = operation(*map(_widened, operands))
    last = next(x for x in reversed(operands) if isinstance(x, TensorHandle))
    narrow = last.dtype.scalar == tl.bfloat16 and result.data.dtype == numpy.float32
    return _to_bfloat16(result.data) if narrow else result


def _from_libdevice(name: str, *operands: Any, **_: Any) -> Any:
    if name not in _LIBDEVICE:
        raise NotImplementedError(f"it calls libdevice.{name}")
    given = [interpreter.interpreter_semantic.to_tensor(x) for x in operands]
    arrays = (torch.from_numpy(numpy.array(_widened(x.handle).data)) for x in given)
    result = _LIBDEVICE[name](*arrays)
    dtype = _RESULT_TYPES.get(result.dtype, given[0].dtype)
    handle = _cast(_plain_cast, TensorHandle(result.double().numpy(), tl.float64), dtype)
    blocks = any(x.type.is_block() for x in given)
    return tl.tensor(handle, tl.block_type(dtype, list(result.shape)) if blocks else dtype)


def _plain_cast(x: Any, dtype: Any) -> Any:
    return TensorHandle(x.data.astype(interpreter._get_np_dtype(dtype)), dtype)


def _reduce(reduction: Any, given: tuple[Any, ...]) -> list[Any]:
    """Combine neighbours, a whole block at a time. Every size in Triton is a power of two."""
    shape, axis = given[0].handle.data.shape, reduction.axis
    rows = [
        x.handle.data.ravel() if axis is None else x.handle.data.swapaxes(0, axis) for x in given
    ]
    while len(rows[0]) > 1:
        halves = [
            reduction.to_tensor(data[side::2], x.dtype)
            for side in (0, 1)
            for data, x in zip(rows, given, strict=True)
        ]
        combined = interpreted(reduction.combine_fn)(*halves)
        rows = [x.handle.data for x in (combined if isinstance(combined, tuple) else [combined])]
    gone = range(len(shape)) if axis is None else [axis % len(shape)]
    kept = [1 if dim in gone else size for dim, size in enumerate(shape)]
    final = kept if reduction.keep_dims else [n for dim, n in enumerate(kept) if dim not in gone]
    arrays = (data if axis is None else data.swapaxes(0, axis) for data in rows)
    return [
        reduction.to_tensor(data.reshape(final), x.dtype)
        for data, x in zip(arrays, given, strict=True)
    ]
