"""What a dataset's list must do: give its items back, and stay shared while a worker reads it."""

import sys
from types import ModuleType

from torch.utils.data import DataLoader

from bugbook.measure.machine import Machine
from bugbook.measure.processes import workers_by_batch


def check(version: ModuleType, machine: Machine) -> None:
    captions = [f"{i:0200}" for i in range(400_000)]
    packed = version.PackedList(captions)
    assert packed[::1000] == captions[::1000]

    loader = DataLoader(packed, 2000, collate_fn=len, num_workers=1, multiprocessing_context="fork")
    first, last = workers_by_batch(loader, points=2).values()
    size = sum(map(sys.getsizeof, captions))
    assert last.private - first.private < size / 2, "the worker copied the dataset by reading it"
