"""This passes if a loop can keep more labels than the process may have open files."""

import resource

import torch
from torch.utils.data import DataLoader, TensorDataset

_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (128, most))  # as `ulimit -n 128`, to get there sooner

dataset = TensorDataset(torch.randn(400, 4), torch.arange(400))
loader = DataLoader(dataset, batch_size=2, num_workers=1, multiprocessing_context="fork")
kept = []
try:
    for _features, labels in loader:
        kept.append(labels)
    assert torch.cat(kept).tolist() == list(range(400))
finally:
    kept.clear()  # or Python could not open a file to print the error's lines
