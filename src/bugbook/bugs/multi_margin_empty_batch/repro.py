"""This passes if the sum of no losses is 0."""

import torch
import torch.nn.functional as F

scores, targets = torch.zeros(0, 5), torch.zeros(0, dtype=torch.long)
used = [torch.full((1,), 7.0) for _ in range(1000)]
del used  # back to the allocator, sevens and all

try:
    losses = [F.multi_margin_loss(scores, targets, reduction="sum") for _ in range(1000)]
except RuntimeError as error:  # a clear refusal is a right answer too
    print("refused:", error)
else:
    wrong = sum(loss.item() != 0 for loss in losses)
    assert wrong == 0, f"the sum of no losses was not 0 in {wrong} of 1000 calls"
