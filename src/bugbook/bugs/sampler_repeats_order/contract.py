"""What a sampler must do: give each epoch its own order, or refuse the pass."""

from types import ModuleType

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    sampler = version.StrictDistributedSampler(range(12), num_replicas=2, rank=0)
    first = list(sampler)
    try:
        second = list(sampler)
    except RuntimeError:
        sampler.set_epoch(1)
        second = list(sampler)
    assert second != first, "an epoch repeated an order"
