"""A stand-in for `std::vector<int64_t>`: real heap memory, and no check on the index."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Int64Pointer: TypeAlias = "ctypes._Pointer[ctypes.c_int64]"

_libc = ctypes.CDLL(None)
_libc.calloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.calloc.restype = ctypes.POINTER(ctypes.c_int64)
_libc.free.argtypes = [ctypes.c_void_p]
_libc.free.restype = None


@contextmanager
def c_vector(length: int) -> Iterator[Int64Pointer]:
    """`length` zeros from C's allocator, given back on the way out."""
    pointer = _libc.calloc(max(length, 1), ctypes.sizeof(ctypes.c_int64))
    if not pointer:
        raise MemoryError(f"calloc refused {length} words")
    try:
        yield pointer
    finally:
        _libc.free(pointer)


def words_after(fill: Callable[[Int64Pointer], object], length: int) -> list[int]:
    """Let `fill` loose on a copy of a fresh vector and of the `length` words before it.

    Of those, only the allocator's size word is real. The others are someone else's, so they
    stand here as -1.
    """
    with c_vector(length) as vector:
        words = (ctypes.c_int64 * (2 * length))(*[-1] * (length - 1), *vector[-1:length])
    middle = ctypes.byref(words, length * ctypes.sizeof(ctypes.c_int64))
    fill(ctypes.cast(middle, ctypes.POINTER(ctypes.c_int64)))
    return list(words)
