import torch

torch.backends.mkldnn.enabled = False  # as on such a CPU
conv, x = torch.nn.Conv1d(1, 1, 1).bfloat16(), torch.ones(1000, 1, 1).bfloat16()

# --- The workaround
with torch.autocast("cpu", enabled=False):
    wide = {name: p.float() for name, p in conv.named_parameters()}
    out = torch.func.functional_call(conv, wide, x.float()).to(x.dtype)

# --- The check
out.sum().backward()
assert conv.weight.grad == 1000, conv.weight.grad
