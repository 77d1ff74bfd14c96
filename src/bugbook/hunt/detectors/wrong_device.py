"""With operands on GPU 1 and GPU 0 current, every output, allocation and launch is on GPU 1."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from bugbook.drygpu import counters
from bugbook.hunt.cases import DRY, Kind
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import (
    CannotRun,
    Case,
    DoesNotApply,
    Wrong,
    require_example,
    screen,
)
from bugbook.hunt.cases.errors import (
    headline,
    is_device_fault,
    is_internal,
    is_misplaced,
    is_operators,
)
from bugbook.hunt.detectors.cpu_scalar import with_cpu_scalars

TRAITS = {"gpus": 2}
CURRENT, OTHER = "cuda:0", "cuda:1"


def cases(call: Call, place: str, memory_bytes: int) -> Iterator[Case]:
    if not call.tensors:
        raise DoesNotApply("it takes no tensor")
    control, moved = call.on(CURRENT), call.on(OTHER)
    with_scalars = with_cpu_scalars(moved, others_too=False) if len(call.tensors) > 1 else ()
    for mutated in (moved, *with_scalars):
        probe = partial(_probe, call, control, mutated, place)
        yield Case(mutated, probe, crash_script=partial(_crash_script, mutated))


def _probe(on_host: Call, control: Call, mutated: Call, place: str) -> None:
    if torch.cuda.device_count() < 2:
        raise CannotRun("it needs two GPUs, real or dry (--dry-gpus 2)")
    torch.cuda.set_device(CURRENT)
    require_example(on_host, control)
    screen(on_host, mutated)
    inputs, allocated, refusal = mutated.inputs(), _allocations(), None
    with _counting_launches(place) as launches:
        try:
            outputs = mutated.returned(inputs)
        except Exception as error:
            if is_device_fault(error) or not is_operators(error):
                raise
            outputs, refusal = [], error
    if refusal and is_internal(refusal):
        if mutated.kept_on_cpu and _fails_anywhere(mutated):
            return  # the scalar is at fault, not the device
        raise refusal
    allocates, launched = _allocations() > allocated, launches()
    kernel = _last_kernel(place)
    if refusal and is_misplaced(refusal) and not _fails_anywhere(mutated):
        raise Wrong(
            "it fails on a GPU that is not the current one",
            f"works on {CURRENT}, the current GPU, but here fails with {headline(refusal)}",
            _crash_script(mutated),
            Kind.ERROR_ON_VALID,
        )
    devices = {str(out.device) for out in outputs if isinstance(out, Tensor)}
    if CURRENT in devices or (devices == {"cpu"} and not _needs_no_gpu(mutated)):
        home = CURRENT if CURRENT in devices else "the CPU"
        raise Wrong(
            f"an output is on {home}", f"returns a tensor on {home}", _output_script(mutated)
        )
    if refusal and is_misplaced(refusal):
        raise refusal  # it turns the CPU scalar down on every GPU, and aloud
    if allocates:
        raise Wrong(
            "memory is allocated on the current GPU, not the operands'",
            f"allocates on {CURRENT}",
            _count_script(mutated, 'torch.cuda.memory_stats(0)["allocation.all.allocated"]'),
        )
    if launched:
        raise Wrong(
            f"{kernel} is launched on the current GPU, not the operands'",
            f"launches on {CURRENT}",
            _launch_script(mutated, place),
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
    """torch's own kernels are generic loops, with the operator's name among their arguments."""
    names = re.findall(r"[A-Za-z_]\w*", counters.last_kernel(0)) if place == DRY else []
    own = [name for name in names if re.search("kernel|functor", name, re.IGNORECASE)]
    own = [name for name in own if not re.search("elementwise|gpu_kernel|aryFunctor", name)]
    return f"the kernel {(own or names)[0]}" if names else "a kernel"


def _allocations() -> int:
    return int(torch.cuda.memory_stats_as_nested_dict(0)["allocation"]["all"]["allocated"])


@contextmanager
def _counting_launches(place: str) -> Iterator[Callable[[], int]]:
    """Yields a function to call afterwards, for the number of kernels launched on GPU 0."""
    if place == DRY:
        before = counters.launches(0)
        yield lambda: counters.launches(0) - before
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield lambda: sum(
            event.device_type.name == "CUDA" and event.device_index == 0
            for event in profile.events()
        )
        for device in (CURRENT, OTHER):
            torch.cuda.synchronize(device)


def _start(call: Call) -> list[str]:
    return [
        f"# The operands are on {OTHER}, while {CURRENT} is current.",
        f'torch.ones(1, device="{CURRENT}")  # torch switches back only to a GPU that it has used',
        *call.input_lines(),
    ]


def _crash_script(call: Call) -> str:
    return call.script([*_start(call), call.source()])


def _output_script(call: Call) -> str:
    return call.script(
        [
            *_start(call),
            f"outs = {call.results_source(held=False)}",
            "devices = {str(out.device) for out in outs if torch.is_tensor(out)}",
            f'assert devices == {{"{OTHER}"}}, f"the outputs are on {{devices}}"',
        ]
    )


def _count_script(call: Call, count: str, imports: tuple[str, ...] = ()) -> str:
    return call.script(
        [
            *_start(call),
            f"before = {count}",
            "try:",
            f"    {call.source()}",
            "finally:",
            f'    assert {count} == before, "it used {CURRENT}"',
        ],
        imports,
    )


def _launch_script(call: Call, place: str) -> str:
    if place == DRY:
        script = _count_script(call, "ctypes.CDLL(None).dry_gpu_launches(0)", ("ctypes",))
        return f"# It runs in no other way, since only dry GPUs have this count.\n{script}"
    return call.script(
        [
            *_start(call),
            "with torch.profiler.profile() as profile:",
            f"    {call.source()}",
            "    torch.cuda.synchronize(0)",
            'kernels = [e for e in profile.events() if e.device_type.name == "CUDA"]',
            f'assert all(e.device_index != 0 for e in kernels), "it launched on {CURRENT}"',
        ]
    )
