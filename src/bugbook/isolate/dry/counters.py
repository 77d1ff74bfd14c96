"""What the stand-in has counted so far, asked from inside a process that runs on dry GPUs."""

import ctypes

_process = ctypes.CDLL(None)


def launches(device: int) -> int:
    return int(_process.dry_gpu_launches(device))


def unknown_reads() -> int:
    """Copies to the host of values that a kernel should have computed."""
    return int(_process.dry_gpu_unknown_reads())


def unsupported_calls() -> int:
    return int(_process.dry_gpu_unsupported_calls())
