import torch

torch.backends.mkldnn.enabled = False  # as on such a CPU
conv = torch.nn.Conv1d(1, 1, 1, dtype=torch.bfloat16)
conv(torch.ones(1000, 1, 1).bfloat16()).sum().backward()
assert conv.weight.grad == 1000, conv.weight.grad
