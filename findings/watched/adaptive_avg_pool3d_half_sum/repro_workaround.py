import torch
import torch.nn.functional as F

x = torch.ones(1, 20, 10, 10, dtype=torch.bfloat16)

# --- The workaround
mean = F.adaptive_avg_pool3d(x.float(), (2, 1, 1)).to(x.dtype)

# --- The check
torch.testing.assert_close(mean, torch.ones_like(mean))
