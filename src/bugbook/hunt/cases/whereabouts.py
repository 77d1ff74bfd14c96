"""What a fork was doing, kept in memory that its parent can still read after it has crashed."""

import ctypes
import mmap


class _Whereabouts(ctypes.Structure):
    _fields_ = (
        ("screening", ctypes.c_bool),  # trying on the CPU an input meant for a GPU
        ("unknown_reads", ctypes.c_long),  # the dry GPUs' counters when the case began
        ("unsupported_calls", ctypes.c_long),
    )


whereabouts = _Whereabouts.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Whereabouts)))
