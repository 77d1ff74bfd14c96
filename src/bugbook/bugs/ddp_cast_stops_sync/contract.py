"""What the guard must do: let a sound pass through, and stop the one after a cast and back."""

import os
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest import mock

import torch
import torch.distributed as dist

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    with TemporaryDirectory() as folder, mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        dist.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        try:
            ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
            version.guard_ddp(ddp)(torch.ones(1)).backward()
            refusal = _error_of(ddp.double().float())
        finally:
            dist.destroy_process_group()
    assert "would not average" in refusal, "the pass after the cast was let through"


def _error_of(ddp: torch.nn.Module) -> str:
    try:
        ddp(torch.ones(1))
    except RuntimeError as error:
        return str(error)
    return ""
