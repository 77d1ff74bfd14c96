"""Patch torch to avoid the parts of CUDA that work outside any operator, or that need a clock."""

import atexit
import itertools
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import operators, standin, tensors

_cudnn_lock = threading.RLock()


def install() -> None:
    # NVML cannot count the dry GPUs by their names. Like it, this leaves a later fork possible.
    torch.cuda._device_count_nvml = lambda: standin.visible_devices()  # Dynamo hashes it
    _avoid_cudnn_plans()
    _avoid_nccl()
    _profile_the_cpu_alone()
    _print_without_values()
    _note_peaks()
    _recycle_inductor_buffers()
    atexit.register(_wait_for_autograd)


def _avoid_cudnn_plans() -> None:
    """Use torch's own recurrent layers and CTC loss, since cuDNN's keep opaque state."""
    layers = ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for layer, form, key in itertools.product(layers, ("input", "data"), ("AutogradCUDA", "CUDA")):
        name = f"aten::{layer}.{form}"
        operators.register(name, key, _without_cudnn(torch.library.get_kernel(name, key)))
    operators.register(
        "aten::_cudnn_rnn_flatten_weight", "CUDA", lambda keys, weights, *_: weights[0].new_empty(0)
    )
    for name in ("aten::_use_cudnn_ctc_loss", "aten::_use_cudnn_ctc_loss.Tensor"):
        operators.register(name, "CUDA", lambda *_: False)


def _without_cudnn(kernel: Any) -> Any:
    def run(keys: Any, *args: Any) -> Any:
        with _cudnn_lock:
            enabled = torch._C._get_cudnn_enabled()
            torch._C._set_cudnn_enabled(False)
            try:
                return kernel.call_boxed(keys, *args)
            finally:
                torch._C._set_cudnn_enabled(enabled)

    return run


def _avoid_nccl() -> None:
    """Have DataParallel copy tensors, as it does in a build without NCCL."""

    def broadcast(given: list[Tensor], devices: list[int], *_: int) -> list[list[Tensor]]:
        copies = [[x.to(torch.device("cuda", device)) for x in given] for device in devices[1:]]
        return [list(given), *copies]

    internals: Any = torch._C
    internals._broadcast_coalesced = broadcast
    internals._broadcast = lambda x, devices: [x.to(torch.device("cuda", d)) for d in devices]
    torch.cuda.nccl.is_available = lambda tensors: False


def _profile_the_cpu_alone() -> None:
    """Keep the profiler off the GPU, since NVIDIA's library would crash on the stand-in."""
    profiler: Any = torch.autograd.profiler
    prepare = profiler.profile.__init__

    def without_cuda(profile: Any, *args: Any, **kwargs: Any) -> None:
        prepare(profile, *args, **kwargs)
        if getattr(profile, "use_device", None) == "cuda":
            standin.note("unsupported", "a profiler of kernels, so only the CPU was profiled")
            profile.use_device, profile.use_cpu = None, True
            profile.profiler_kind = profiler.ProfilerState.KINETO
            profile.kineto_activities = {profiler.ProfilerActivity.CPU}

    profiler.profile.__init__ = without_cuda


def _print_without_values() -> None:
    printing: Any = torch._tensor_str
    with_values = printing._tensor_str

    def elements(x: Tensor, indent: int) -> Any:
        if type(x) in (Tensor, torch.nn.Parameter) and x.is_cuda and tensors.is_dense(x):
            wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x)
            if not wrapped and x.numel() and tensors.content_of(x) == standin.UNKNOWN:
                return f"<no values on this dry GPU>, size={tuple(x.shape)}"
        return with_values(x, indent)

    printing._tensor_str = elements


def _note_peaks() -> None:
    """Log each GPU's peak memory at exit, and before the program resets the statistics."""
    internals: Any = torch._C
    reset = internals._cuda_resetPeakMemoryStats

    def note() -> None:
        for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            stats, gpu = internals._cuda_memoryStats(device), standin.physical_device(device)
            standin.note("allocated", device=gpu, size=stats["allocated_bytes"]["all"]["peak"])
            if stats["num_ooms"]:
                standin.note("out-of-memory")

    def note_and_reset(device: int) -> None:
        note()
        reset(device)

    internals._cuda_resetPeakMemoryStats = note_and_reset
    atexit.register(note)


def _wait_for_autograd() -> None:
    """Let autograd's GPU threads finish freeing the last backward pass's Python objects.

    They do so after `backward` returns, and one that needs the GIL as Python exits aborts it.
    """
    idle, deadline = 0, time.monotonic() + 2
    while torch.cuda.is_initialized() and idle < 3 and time.monotonic() < deadline:
        time.sleep(0.002)  # frees the GIL, so that a thread which waits for it shows as running
        idle += 1
        for stat in Path("/proc/self/task").glob("*/stat"):
            with suppress(OSError):  # a thread that has ended
                name, _, state = stat.read_bytes().rpartition(b") ")
                if b"(pt_autograd" in name and state.startswith(b"R"):
                    idle = 0


def _recycle_inductor_buffers() -> None:
    """Have Inductor's buffers forget their last owner. It allocates without the dispatcher."""
    guards: Any = torch._C._dynamo.guards
    allocate = guards._empty_strided_cuda

    def allocate_and_recycle(*args: Any) -> Any:
        x = allocate(*args)
        standin.recycle(x.data_ptr(), tensors.extent(x))
        return x

    operators.hide_from_dynamo(allocate_and_recycle)
    guards._empty_strided_cuda = allocate_and_recycle


def skip_inductor_benchmarks(benchmarking: Any) -> None:
    """Give all of Inductor's candidate kernels the same time, so that the first one wins."""
    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and issubclass(kind, benchmarking.Benchmarker):
            kind.benchmark_gpu = lambda *args, **kwargs: 1.0  # type: ignore[attr-defined]
