import torch

x = torch.full((1000,), 100.0).half()
torch.testing.assert_close(x.nanmean(), x.mean())
