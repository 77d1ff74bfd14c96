"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import resource

import torch
from torch.utils.data import DataLoader, TensorDataset

_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (128, most))

dataset = TensorDataset(torch.randn(400, 4), torch.arange(400))
loader = DataLoader(dataset, batch_size=2, num_workers=1, multiprocessing_context="fork")

# --- The workaround
kept = []
for _features, labels in loader:
    kept.append(labels.clone())  # in place of kept.append(labels)

# --- The repro's check
assert torch.cat(kept).tolist() == list(range(400))

# --- A near miss: with no workers, nothing is shared
plain = [labels for _features, labels in DataLoader(dataset, batch_size=2)]
torch.testing.assert_close(kept, plain, rtol=0, atol=0)
