"""What a kept batch must be: equal to the worker's, with no file left open for it."""

from pathlib import Path
from types import ModuleType

import torch
from torch.utils.data import DataLoader, TensorDataset

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    dataset = TensorDataset(torch.arange(100))
    before = len(list(Path("/dev/fd").iterdir()))
    kept = [version.unshared(batch) for batch in DataLoader(dataset, num_workers=1)]
    opened = len(list(Path("/dev/fd").iterdir())) - before
    assert [labels.item() for (labels,) in kept] == list(range(100))
    assert opened < 20, f"Too many open files: {opened} for {len(kept)} batches"
