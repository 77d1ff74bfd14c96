"""softmax of large logits - right: the probabilities add up to 1."""

from pathlib import Path

import torch
import toy

logits = torch.tensor([float(line) for line in Path("logits.txt").read_text().split()])
total = toy.softmax(logits).sum().item()
assert abs(total - 1) < 1e-6, f"the probabilities add up to {total}"
