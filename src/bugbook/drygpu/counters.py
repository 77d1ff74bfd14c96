"""Query the stand-in, from inside a process that runs on dry GPUs."""

import ctypes

from bugbook.drygpu.record import readable_kernel

_process = ctypes.CDLL(None)


def launches(device: int) -> int:
    return int(_process.dry_gpu_launches(device))


def last_kernel(device: int) -> str:
    _process.dry_gpu_last_kernel.restype = ctypes.c_char_p
    return readable_kernel(_process.dry_gpu_last_kernel(device).decode(errors="replace"))


def unknown_reads() -> int:
    """How often values that a kernel should have computed were copied to the host."""
    return int(_process.dry_gpu_unknown_reads())


def unsupported_calls() -> int:
    return int(_process.dry_gpu_unsupported_calls())


def keep_values(keep: bool) -> bool:
    """Set whether tensors may hold values from now on. Returns whether they could before."""
    _process.dry_gpu_exchange_keeping.restype = ctypes.c_bool
    return bool(_process.dry_gpu_exchange_keeping(keep))
