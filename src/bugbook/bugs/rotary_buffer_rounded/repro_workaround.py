"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def cast(model, dtype, keep="inv_freq"):  # in place of model.to(dtype)
    buffers = model.named_buffers(remove_duplicate=False)
    kept = {name: buffer for name, buffer in buffers if name.endswith(keep)}
    if not kept or any(buffer.element_size() < 4 for buffer in kept.values()):
        raise ValueError(f"the buffer {keep} is missing, or has been rounded already")
    model.to(dtype)
    for name, buffer in kept.items():
        owner, _, leaf = name.rpartition(".")
        setattr(model.get_submodule(owner), leaf, buffer)
    return model


# --- The repro, with it
class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", 10000 ** -(torch.arange(32) / 32), persistent=False)

    def forward(self, length):
        return torch.outer(torch.arange(length).float(), self.inv_freq.float()).cos()


error = (cast(Rotary(), torch.bfloat16)(8192) - Rotary()(8192)).abs()
assert error.max() == 0, "the cast changed the cosines"

# --- A near miss: the weights and the other buffers are cast, and the state dict keeps its keys
ours, theirs = (torch.nn.Sequential(Rotary(), torch.nn.BatchNorm1d(32)) for _ in range(2))
cast(ours, torch.bfloat16)
torch.testing.assert_close(ours.state_dict(), theirs.bfloat16().state_dict(), rtol=0, atol=0)
assert torch.equal(ours[0](8192), Rotary()(8192))

# --- A model that was cast before is refused
try:
    cast(theirs, torch.bfloat16)
except ValueError:
    theirs = None
assert theirs is None, "rounded frequencies were accepted"
