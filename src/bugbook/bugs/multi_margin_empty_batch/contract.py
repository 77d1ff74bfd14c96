"""What a margin loss must do: agree with torch on real batches, and sum no losses to 0."""

import itertools
from types import ModuleType

import torch
from torch.nn.functional import multi_margin_loss

from bugbook.bugs.multi_margin_empty_batch.marking import nan_in_new_memory
from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    scores = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(6) % 5
    for sample, p, weight, reduction in itertools.product(
        (slice(None), 0), (1, 2), (None, torch.arange(5.0)), ("none", "sum", "mean")
    ):
        arguments = (scores[sample], targets[sample], p, 0.7, weight)
        torch.testing.assert_close(
            version.multi_margin_loss(*arguments, reduction=reduction),
            multi_margin_loss(*arguments, reduction=reduction),
        )
    with nan_in_new_memory():
        total = version.multi_margin_loss(scores[:0], targets[:0], reduction="sum")
    assert total == 0, f"the sum of no losses is {total}"
