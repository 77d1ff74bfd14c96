"""Give each of the jobs that run at once on a machine GPUs of its own."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

from bugbook.core.locks import POLL_SECONDS, locked, machine_lock_path
from bugbook.core.progress import say
from bugbook.process import stopping
from bugbook.process.command import run_process
from bugbook.process.limits import Limits

# How many leases a process is inside. A job's own jobs share its GPUs, and must not wait for it.
_DEPTH = "BUGBOOK_GPU_LEASES"
# Only the driver knows which GPUs CUDA sees, and in what order. Asking it makes no context, but
# would spoil the forks of this process. A number means another GPU in each Slurm job; a UUID never.
_LIST = """
import ctypes, os
driver, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
if driver.cuInit(0) == 0:
    driver.cuDeviceGetCount(ctypes.byref(count))
visible = os.environ.get("CUDA_VISIBLE_DEVICES")
for index in range(count.value):
    label = visible.split(",")[index].strip() if visible else index
    uuid = ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), index)
    known = hasattr(driver, "cuDeviceGetUuid_v2") and driver.cuDeviceGetUuid_v2(uuid, device) == 0
    print("gpu", label, uuid.raw.hex() if known else label)
"""


class _Gpu(NamedTuple):
    label: str  # as CUDA_VISIBLE_DEVICES names it
    identity: str  # the same in every process of the machine


_listed: dict[frozenset[tuple[str, str]], list[_Gpu]] = {}
_say_once = cache(say)


@contextmanager
def lease(count: int, device: str = "auto") -> Iterator[dict[str, str]]:
    """Wait for `count` of the visible GPUs, or all if there are fewer; for `cuda:N`, that one.

    Yields the variables under which a child sees those alone, from `cuda:0` up. It yields none
    where there is no such GPU, which the job then finds out and reports in its own way.
    """
    gpus = _visible() if count and device != "cpu" else []
    if index := device.partition(":")[2]:
        gpus = gpus[int(index) :][:1]
    if not gpus:
        yield {}
        return
    depth, count = os.environ.get(_DEPTH, ""), min(count, len(gpus))
    while True:
        with ExitStack() as locks:  # all or none, or two jobs could each hold half
            taken = _take(gpus, count, depth, locks)
            if len(taken) == count:
                yield {"CUDA_VISIBLE_DEVICES": ",".join(taken), _DEPTH: f"{depth}+"}
                return
        _say_once("Jobs are waiting for a GPU that another job of bugbook's has.")
        stopping.check()
        time.sleep(POLL_SECONDS)


def _visible() -> list[_Gpu]:
    key = frozenset(os.environ.items())
    if not _listed.get(key):  # a driver that showed none may have been mended since
        listing = run_process([sys.executable, "-I", "-S", "-c", _LIST], Limits()).stdout
        _listed[key] = [_Gpu(*names) for names in re.findall(r"(?m)^gpu (\S+) (\S+)$", listing)]
    return _listed[key]


def _take(gpus: Sequence[_Gpu], count: int, depth: str, locks: ExitStack) -> list[str]:
    taken: list[str] = []
    for gpu in gpus:
        path = machine_lock_path(f"gpu-{gpu.identity}{depth}")
        try:
            locks.enter_context(locked(path, wait=False))
        except BlockingIOError:
            continue
        taken.append(gpu.label)
        if len(taken) == count:
            break
    return taken
