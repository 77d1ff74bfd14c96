import torch

x = torch.full((1000,), 100.0).half()

# --- The workaround
mean = x.nanmean(dtype=torch.float32).to(x.dtype)

# --- The check
torch.testing.assert_close(mean, x.mean())
