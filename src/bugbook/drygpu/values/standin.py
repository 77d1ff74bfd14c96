"""Call the stand-in's C functions, and write notes to its log."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

UNTOUCHED, COPIED, EXACT, INEXACT, UNKNOWN = range(5)  # Content, in dry.h
OUTSIDE, BEGUN, LAUNCHED, STOPPED = range(4)  # Progress
thread = threading.local()  # which auditing/hooks.py reads

_process = ctypes.PyDLL(None)


def _function(name: str, result: Any, *parameters: Any) -> Any:
    function = _process[name]
    function.restype, function.argtypes = result, parameters
    return function


exchange_progress = _function("dry_gpu_exchange_progress", c_int, c_int)
host_address = _function("dry_gpu_bytes", c_size_t, c_void_p)
content = _function("dry_gpu_content", c_int, c_void_p, c_size_t)
claim = _function("dry_gpu_claim", c_bool, c_void_p, c_size_t, c_int)
recycle = _function("dry_gpu_recycle", None, c_void_p, c_size_t)
room = _function("dry_gpu_room", c_size_t, c_size_t)
visible_devices = _function("dry_gpu_visible", c_int)
physical_device = _function("dry_gpu_physical", c_int, c_int)
clear_error = _function("cudaGetLastError", c_int)
_note = _function("dry_gpu_note", None, c_char_p, c_int, c_size_t, c_char_p)
_count_cpu_kernel = _function("dry_gpu_count_cpu_kernel", None, c_int)


def fits(size: int) -> bool:
    """Whether a tensor of this size could hold values, if no other did."""
    return bool(size <= room(size))


def note(kind: str, detail: str = "", *, device: int = 0, size: int = 0) -> None:
    _note(kind.encode(), device, size, " ".join(detail.split()).encode())


def unsupported(what: str) -> NotImplementedError:
    note("unsupported", what)
    return NotImplementedError(f"{what}: not supported on a dry GPU")


@cache
def note_read(what: int) -> None:
    """Write down that computed values were taken off a GPU."""
    if what > COPIED:
        note("exact-read" if what == EXACT else "inexact-read")


@contextmanager
def cpu_kernel() -> Iterator[None]:
    """Mark a block as the CPU's work: a crash in it is not CUDA's, and an audit passes it over."""
    before, thread.in_cpu_kernel = getattr(thread, "in_cpu_kernel", False), True
    _count_cpu_kernel(1)
    try:
        yield
    finally:
        _count_cpu_kernel(-1)
        thread.in_cpu_kernel = before


_on_read = ctypes.CFUNCTYPE(None, c_int)(note_read)


def start() -> None:
    _function("dry_gpu_set_budget", None, c_size_t)(int(os.environ["BUGBOOK_DRY_BUDGET"]))
    _process.dry_gpu_start_computing(_on_read if os.environ.get("BUGBOOK_DRY_JUDGED") else None)
    note("computing")
