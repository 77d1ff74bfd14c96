"""The device that a notebook works on, and how much of it the notebook may use."""

import os
from dataclasses import dataclass

import torch

from bugbook import host, parameters
from bugbook.errors import UsageError
from bugbook.host import MIB

# Room for the input, the hungriest candidate's temporaries, and other users of the device.
_HEADROOM = 8
# Well past the caches, and still quick.
_DEFAULT_LARGEST = {"cpu": 64 * MIB, "cuda": 1024 * MIB}


@dataclass(frozen=True)
class Machine:
    device: torch.device

    @classmethod
    def choose(cls, name: str) -> "Machine":
        count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
        parameters.check_device_exists(name, count)
        if count == 0:
            return cls(torch.device("cpu"))
        return cls(torch.device("cuda", int(name.partition(":")[2] or 0)))

    @property
    def gpus(self) -> list[torch.device]:
        """The GPUs in use, the chosen one first. Asking for the CPU means using none."""
        if self.device.type != "cuda":
            return []
        every = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        return sorted(every, key=lambda gpu: gpu != self.device)

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.gpus else host.processor_name()

    @property
    def description(self) -> str:
        threads = "" if self.gpus else ", one thread"
        return f"{self.name}{threads}, torch {torch.__version__}"

    def child_environment(self) -> dict[str, str]:
        """Make `cuda:0` in a child process the chosen GPU, or hide them all."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        labels = [visible.split(",")[gpu.index] if visible else str(gpu.index) for gpu in self.gpus]
        return {"CUDA_VISIBLE_DEVICES": ",".join(labels)}

    def free_bytes(self) -> int:
        if not self.gpus:
            return host.free_memory()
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
