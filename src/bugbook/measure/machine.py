"""The device that a notebook works on, and how much of it the notebook may use."""

import os
import warnings
from dataclasses import dataclass
from typing import Any

import torch

from bugbook import drygpu
from bugbook.catalog import parameters
from bugbook.core import host
from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.verdict.obstacles import broken_gpu
from bugbook.verdict.outcome import Evidence

# Room for the input, the hungriest candidate's temporaries, and other users of the device.
_HEADROOM = 8
# Well past the caches, and still quick.
_DEFAULT_LARGEST = {"cpu": 64 * MIB, "cuda": 1024 * MIB}


@dataclass(frozen=True)
class Machine:
    """A chosen device.

    Only `prepare` makes a CUDA context, which in exclusive mode keeps other processes out.
    """

    device: torch.device
    named: bool = False  # as cuda:N, which leaves every other GPU alone
    trouble: str = ""  # why torch sees no GPU, where the driver is at fault

    @classmethod
    def choose(cls, name: str) -> "Machine":
        # torch warns of a bad driver once. Even on the CPU, a backward pass would bring that out.
        with warnings.catch_warnings(record=True, action="always") as warned:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if name == "cpu":
            return cls(torch.device("cpu"))
        trouble = broken_gpu("\n".join(str(warning.message) for warning in warned))
        if trouble and name != "auto":
            raise UsageError(f"device {name} cannot be used: {trouble.words()}. Use auto or cpu.")
        parameters.check_device_exists(name, count)
        if count == 0:
            return cls(torch.device("cpu"), trouble=trouble.words() if trouble else "")
        if (backend := torch.cuda.get_allocator_backend()) != "native":
            raise UsageError(
                f"the allocator backend:{backend} does not count the memory of tensors. Take it "
                "out of PYTORCH_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF, or use the device cpu."
            )
        index = name.partition(":")[2]
        return cls(torch.device("cuda", int(index or 0)), named=bool(index))

    @classmethod
    def of(cls, device: torch.device | str) -> "Machine":
        """The device that some work uses. A bare `cuda` is the current GPU, as in torch."""
        name = parameters.parse({"device": device}).device
        if name == "cuda" and torch.cuda.is_available():
            name = f"cuda:{torch.cuda.current_device()}"
        return cls.choose(name)

    def prepare(self) -> None:
        """Make the GPU current, and have it compute as the notebooks and tests expect."""
        if not self.gpus:
            return
        torch.set_float32_matmul_precision("highest")  # NVIDIA's containers turn TF32 on
        # Unless this is set, torch's own Triton kernels bring a warning into a notebook's output.
        os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
        try:
            # Some of torch's operators launch on the current GPU.
            torch.cuda.set_device(self.device)
            # Autograd's thread gets its context from a launch. cuBLAS would warn if it came first.
            torch.ones(1, device=self.device, requires_grad=True).exp().sum().backward()
        except RuntimeError as error:
            if trouble := broken_gpu(str(error)):
                raise UsageError(f"{self.device} cannot be used: {trouble.words()}.") from error
            raise

    @property
    def gpus(self) -> list[torch.device]:
        """The GPUs in use, the chosen one first. Asking for the CPU means using none."""
        if self.device.type != "cuda":
            return []
        every = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        return [self.device] if self.named else sorted(every, key=lambda gpu: gpu != self.device)

    @property
    def evidence(self) -> Evidence:
        return Evidence.DRY_GPU if self.dry else Evidence.REAL

    @property
    def dry(self) -> bool:
        return self.device.type == "cuda" and drygpu.active()

    @property
    def real(self) -> "Machine":
        """The hardware that is really there."""
        return Machine(torch.device("cpu")) if self.dry else self

    @property
    def real_gpu(self) -> str:
        """The name of the GPU that a child process gets, if it gets one."""
        return self.name if self.real.gpus else ""

    @property
    def name(self) -> str:
        if self.dry:
            return f"a dry GPU on {host.processor_name()}"
        return torch.cuda.get_device_name(self.device) if self.gpus else host.processor_name()

    @property
    def description(self) -> str:
        threads = "" if self.gpus else ", one thread"
        return f"{self.name}{threads}, torch {torch.__version__}"

    def child_environment(self) -> dict[str, str]:
        """Make `cuda:0` in a child process the chosen GPU, or hide them all."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        numbers = [gpu.index for gpu in self.real.gpus]  # dry GPUs are not inherited
        labels = [visible.split(",")[number] if visible else str(number) for number in numbers]
        return {"CUDA_VISIBLE_DEVICES": ",".join(labels)}

    def free_bytes(self) -> int:
        if not self.gpus:
            return host.free_memory()
        bindings: Any = torch._C  # whose stubs lack this in some releases
        if not bindings._cuda_hasPrimaryContext(self.device.index):  # asking would make one
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    def largest_input(self, max_mib: int) -> int:
        """Bytes in the largest input to measure."""
        room = self.free_bytes() // _HEADROOM
        wanted = max_mib * MIB or max(MIB, min(room, _DEFAULT_LARGEST[self.device.type]))
        if wanted > room:
            raise UsageError(
                f"an input of {wanted // MIB} MiB needs {wanted * _HEADROOM // MIB} MiB free on "
                f"{self.device}, which has {room * _HEADROOM // MIB}. Lower max_mib or free memory."
            )
        return wanted
