"""With operands on GPU 1 and GPU 0 current, every output, allocation and launch is on GPU 1."""

import contextlib
import ctypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bugbook import drygpu
from bugbook.hunt.cases import DRY, Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun, Case, DoesNotApply, Wrong
from bugbook.hunt.cases.errors import (
    headline,
    is_device_fault,
    is_internal,
    is_misplaced,
    is_operators,
)
from bugbook.hunt.cases.experiments import Experiment, script
from bugbook.hunt.cases.guards import require_example, screen
from bugbook.hunt.cases.passes import Op
from bugbook.hunt.cases.scripts import joined
from bugbook.hunt.detectors.cpu_scalar import with_cpu_scalars

TRAITS = {"gpus": 2}
CURRENT, OTHER = "cuda:0", "cuda:1"
_START = f"""\
# The operands are on {OTHER}, while {CURRENT} is current.
torch.ones(1, device="{CURRENT}")  # torch switches back only to a GPU that it has used"""


def output_devices(op: Op, inputs: list[Tensor]) -> set[str]:
    return {str(out.device) for out in op(*inputs) if torch.is_tensor(out)}


def allocations_on_gpu_0(op: Op, inputs: list[Tensor]) -> int:
    def count() -> int:
        return int(torch.cuda.memory_stats_as_nested_dict(0)["allocation"]["all"]["allocated"])

    before = count()
    with contextlib.suppress(Exception):  # it may refuse the call afterwards
        op(*inputs)
    return count() - before


def launches_on_gpu_0(op: Op, inputs: list[Tensor]) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        with contextlib.suppress(Exception):  # it may refuse the call afterwards
            op(*inputs)
        torch.cuda.synchronize(0)
        torch.cuda.synchronize(1)
    return sum(e.device_type.name == "CUDA" and e.device_index == 0 for e in profile.events())


def launches_on_dry_gpu_0(op: Op, inputs: list[Tensor]) -> int:
    """Only dry GPUs have this count, so the script runs in no other way."""
    count = ctypes.CDLL(None).dry_gpu_launches
    before = count(0)
    with contextlib.suppress(Exception):  # it may refuse the call afterwards
        op(*inputs)
    return int(count(0) - before)


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.tensors:
        raise DoesNotApply("it takes no tensor")
    control = call.on(CURRENT)
    moved = replace(
        call.on(OTHER), returned_only=True, definitions=joined(call.definitions, _START)
    )
    with_scalars = with_cpu_scalars(moved, others_too=False) if len(call.tensors) > 1 else ()
    for mutated in (moved, *with_scalars):
        yield Case(mutated, partial(_probe, call, control, mutated, place))


@dataclass
class _Watched:
    """What else one run shows, while its launches are counted."""

    op: Op
    devices: set[str] = field(default_factory=set)
    allocations: int = 0
    error: Exception | None = None

    def run(self, *inputs: Tensor) -> list[Any]:
        self.allocations = allocations_on_gpu_0(self._call, list(inputs))
        return []

    def _call(self, *inputs: Tensor) -> list[Any]:
        try:
            self.devices = output_devices(self.op, list(inputs))
        except Exception as error:
            self.error = error
        return []


def _probe(on_host: Call, control: Call, mutated: Call, place: str) -> None:
    if torch.cuda.device_count() < 2:
        raise CannotRun("it needs two GPUs, real or dry (--dry-gpus 2)")
    torch.cuda.set_device(CURRENT)
    require_example(on_host, control)
    screen(on_host, mutated)
    launches = Experiment(mutated, launches_on_dry_gpu_0 if place == DRY else launches_on_gpu_0)
    watched = _Watched(mutated.op)
    launched = launches.run(lambda _: watched.run)
    devices, refusal = watched.devices, watched.error
    if refusal and (is_device_fault(refusal) or not is_operators(refusal)):
        raise refusal
    if refusal and is_internal(refusal):
        if mutated.kept_on_cpu and _fails_anywhere(mutated):
            return  # the scalar is at fault, not the device
        raise refusal
    kernel = _last_kernel(place)
    if refusal and is_misplaced(refusal) and not _fails_anywhere(mutated):
        raise Wrong(
            "it fails on a GPU that is not the current one",
            f"works on {CURRENT}, the current GPU, but here fails with {headline(refusal)}",
            mutated.bare_script(),
            Kind.ERROR_ON_VALID,
        )
    if CURRENT in devices or (devices == {"cpu"} and not _needs_no_gpu(mutated)):
        home = CURRENT if CURRENT in devices else "the CPU"
        check = f'assert devices == {{"{OTHER}"}}, f"the outputs are on {{devices}}"'
        raise Wrong(
            f"an output is on {home}",
            f"returns a tensor on {home}",
            script(devices=Experiment(mutated, output_devices), check=check),
        )
    if refusal and is_misplaced(refusal):
        raise refusal  # it turns the CPU scalar down on every GPU, and aloud
    check = f'assert used == 0, "it used {CURRENT}"'
    if watched.allocations:
        raise Wrong(
            "memory is allocated on the current GPU, not the operands'",
            f"allocates on {CURRENT}",
            script(used=Experiment(mutated, allocations_on_gpu_0), check=check),
        )
    if launched:
        raise Wrong(
            f"{kernel} is launched on the current GPU, not the operands'",
            f"launches on {CURRENT}",
            script(used=launches, check=check),
        )
    if refusal:
        raise refusal


def _fails_anywhere(mutated: Call) -> bool:
    try:
        mutated.on(CURRENT, mutated.kept_on_cpu).run()
    except Exception as error:
        if is_device_fault(error):
            raise
        return True
    return False


def _needs_no_gpu(mutated: Call) -> bool:
    """Whether the GPU tensors give only their shapes, as in `cpu_scalar.expand_as(gpu_tensor)`."""
    try:
        on_meta = mutated.on("meta", mutated.kept_on_cpu)
        outputs = on_meta.returned(on_meta.inputs())
    except Exception:
        return False
    return bool(mutated.kept_on_cpu) and all(t.is_cpu for t in outputs if isinstance(t, Tensor))


def _last_kernel(place: str) -> str:
    """The last kernel on GPU 0. torch's generic loops have their name among their arguments."""
    names = re.findall(r"[A-Za-z_]\w*", drygpu.last_kernel(0)) if place == DRY else []
    own = [name for name in names if re.search("kernel|functor", name, re.IGNORECASE)]
    own = [name for name in own if not re.search("elementwise|gpu_kernel|aryFunctor", name)]
    return f"the kernel {(own or names)[0]}" if names else "a kernel"
