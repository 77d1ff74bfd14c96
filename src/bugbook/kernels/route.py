"""Choose between a Triton kernel and the path built from torch primitives."""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Container
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
OLD_GPU = "Triton needs compute capability 8.0"
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
_NO_GUARD = nullcontext()
_MAKE_FX = torch._C._TorchDispatchModeKey.PROXY


@cache
def obstacle(device: torch.device) -> str | None:
    """Why Triton kernels cannot run on `device`, or None when they can."""
    if device.type != "cuda":
        return f"the tensors are on {device}"
    if os.environ.get("BUGBOOK_TRITON") == "0":
        return "BUGBOOK_TRITON is 0"
    if torch.version.hip:
        return "the kernels are written for NVIDIA's GPUs"
    if reason := triton_obstacle():
        return reason
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "Triton needs a C compiler, and there is none"
    if not _has_python_header():
        return "Triton needs Python.h, and this Python has none"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return OLD_GPU
    return None


def triton_obstacle() -> str | None:
    """Why the kernels cannot even be imported, or None when they can."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    version = importlib.import_module("triton").__version__  # its distribution has several names
    if tuple(map(int, version.split(".")[:2])) < (3, 6):
        return f"the kernels need Triton 3.6 or later, and this is {version}"
    return None


def _has_python_header() -> bool:
    """Triton builds its launcher as a C extension. Look where it and the compiler will."""
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's
    folders = [sysconfig.get_paths(scheme)["include"]]
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return any(os.access(Path(folder, "Python.h"), os.R_OK) for folder in folders)


def is_recording() -> bool:
    """Whether this call is being traced into a graph, which will run on other tensors."""
    if is_compiling() or torch._C._is_tracing():
        return True
    return (
        torch._C._len_torch_dispatch_stack() > 0
        and torch._C._get_dispatch_mode(_MAKE_FX) is not None
    )


def can_use_kernel(device: torch.device, dtypes: Container[torch.dtype], *operands: object) -> bool:
    """Whether a kernel that takes these dtypes can run this call."""
    if (
        is_recording()  # a trace would miss the launch, and the compiler prefers primitives
        or obstacle(device) is not None
        or torch._C._are_functorch_transforms_active()  # which may wrap even a new output
    ):
        return False
    for t in operands:  # a generator would take longer than the checks
        if isinstance(t, Tensor) and not (t.dtype in dtypes and _is_plain(t)):
            return False
    return True


def launching_on(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` current, since Triton launches on the current GPU wherever the tensors are."""
    if is_compiling():  # which cannot trace the short cut below
        return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    gpu = _gpu_number(device)
    return _NO_GUARD if gpu is None or gpu == torch._C._cuda_getDevice() else torch.cuda.device(gpu)


@cache  # `device.type` builds a string each time
def _gpu_number(device: torch.device) -> int | None:
    return device.index if device.type == "cuda" else None


def _is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's memory alone gives its values, since a kernel reads nothing else."""
    return (
        type(tensor) in _PLAIN_TYPES
        and torch._C._has_storage(tensor)  # sparse and batched tensors have none
        and not torch._is_functional_tensor(tensor)
        and not (tensor.is_nested or tensor.is_neg() or tensor.is_conj())
        and (forward_ad._current_level < 0 or forward_ad.unpack_dual(tensor).tangent is None)
    )
