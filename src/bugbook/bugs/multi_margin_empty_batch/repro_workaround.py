"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def multi_margin_loss(scores, targets, reduction="mean", **options):
    losses = torch.nn.functional.multi_margin_loss(scores, targets, reduction="none", **options)
    return losses if reduction == "none" else {"sum": losses.sum, "mean": losses.mean}[reduction]()


# --- The repro, with it
scores, targets = torch.zeros(0, 5), torch.zeros(0, dtype=torch.long)
used = [torch.full((1,), 7.0) for _ in range(1000)]
del used  # back to the allocator, sevens and all
losses = [multi_margin_loss(scores, targets, reduction="sum") for _ in range(1000)]
wrong = sum(loss.item() != 0 for loss in losses)
assert wrong == 0, f"the sum of no losses was not 0 in {wrong} of 1000 calls"
assert multi_margin_loss(scores, targets).isnan()

# --- A near miss: a batch with samples, and weights for the classes
scores, targets = torch.randn(6, 5, requires_grad=True), torch.arange(6) % 5
for reduction in ("none", "sum", "mean"):
    results = [
        f(scores, targets, p=2, weight=torch.arange(5.0), reduction=reduction)
        for f in (multi_margin_loss, torch.nn.functional.multi_margin_loss)
    ]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), scores) for y in results))
