"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import io

import torch


# --- The workaround
def trimmed(view):  # torch.save(trimmed(view), path)
    return view.detach().clone().requires_grad_(view.requires_grad)


# --- The repro, with it
def saved(tensor):
    file = io.BytesIO()
    torch.save(trimmed(tensor), file)
    return file.getvalue()


batch = torch.ones(256, 4096)
for view in (batch[0], batch[:, :16]):
    times = len(saved(view)) / (view.numel() * view.element_size())
    assert times < 2, f"the file is {times:.0f} times as large as the row"

# --- A near miss: a tensor that uses all of its storage
weight = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_()
loaded = torch.load(io.BytesIO(saved(weight)), weights_only=True)
assert torch.equal(loaded, weight)
assert (loaded.stride(), loaded.requires_grad) == (weight.stride(), True)
