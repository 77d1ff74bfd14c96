import torch
import torch.nn.functional as F

mean = F.adaptive_avg_pool3d(torch.ones(1, 20, 10, 10, dtype=torch.bfloat16), (2, 1, 1))
torch.testing.assert_close(mean, torch.ones_like(mean))
