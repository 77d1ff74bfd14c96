import torch

x = torch.ones(3, device="cuda")
assert (x + 1).device == x.device
