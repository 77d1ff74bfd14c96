"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def rsub(x, other):  # in place of other - x
    with torch.cuda.device_of(x):
        return other - x


# --- The repro, with it
x = torch.ones(3, device="cuda:1")  # while cuda:0 is the current device
for one in (1, torch.tensor(1.0)):
    y = rsub(x, one)
    assert y.device == x.device, f"x is on {x.device}, but {one!r} - x is on {y.device}"

# --- A near miss: other devices, the current one included
assert torch.cuda.current_device() == 0
assert rsub(torch.ones(3, device="cuda:0"), torch.tensor(1.0)).device == torch.device("cuda:0")
assert rsub(torch.tensor([1.0, 3.0]), torch.tensor(1.0)).tolist() == [0, -2]
