import torch

torch.backends.mkldnn.enabled = False  # as on such a CPU
conv, x = torch.nn.Conv1d(1, 1, 1), torch.ones(1000, 1, 1).bfloat16()

# --- The workaround
out = conv(x.float()).to(x.dtype)  # with the weight in float32, outside autocast

# --- The check
out.sum().backward()
assert conv.weight.grad == 1000, conv.weight.grad
