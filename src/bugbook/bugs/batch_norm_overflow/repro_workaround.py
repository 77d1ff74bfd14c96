"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch
from torch import nn

# isort: off
# fmt: off
# --- The workaround
import contextlib
@contextlib.contextmanager
def undo_overflow(model):  # with undo_overflow(model): the forward and backward passes
    kinds = ("running_mean", "running_var", "num_batches_tracked")
    saved = {name: b.clone() for name, b in model.named_buffers() if name.endswith(kinds)}
    try:
        yield
    finally:
        now = dict(model.named_buffers())
        if saved and not sum(now[name].float().sum() for name in saved).isfinite():
            for name, old in saved.items():
                now[name].data.copy_(old)


# --- The repro, with it
# fmt: on
def train(block, outlier):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=128)
    for step in range(30):
        x = torch.randn(16, 4) * (outlier if step == 3 else 1)
        with block(model):
            with torch.autocast("cpu", dtype=torch.float16):
                loss = model(x).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return model.eval()


cured = train(undo_overflow, 1e5)
assert cured(torch.randn(16, 4)).isfinite().all(), "evaluation is not finite"
assert cured[1].num_batches_tracked == 29

# --- A near miss: nothing overflows
ours, theirs = (train(block, 1).state_dict() for block in (undo_overflow, contextlib.nullcontext))
torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
