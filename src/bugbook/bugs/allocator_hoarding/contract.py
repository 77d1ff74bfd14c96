"""What a growing cache must do: hold what cat would, and ask for memory in proportion to it."""

from itertools import pairwise
from types import ModuleType

import torch

from bugbook.measure.machine import Machine
from bugbook.measure.memory import timeline


def check(version: ModuleType, machine: Machine) -> None:
    whole = torch.randn(33, 1024, device=machine.device)
    cache, results = version.GrowingTensor(), [whole[:0]]

    def grow() -> None:
        for row in whole.split(1):
            results[0] = cache.append(row)

    # An allocator that can reuse nothing keeps the sum of all the requests.
    requested = sum(max(b - a, 0) for a, b in pairwise(timeline(grow, machine.device)))
    assert torch.equal(results[0], whole)
    assert whole.nbytes <= requested < 4 * whole.nbytes, f"it asked for {requested} bytes in all"
