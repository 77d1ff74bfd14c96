import torch
import torch.nn.functional as F

x, target = torch.full((8, 2, 32, 32), -10.0).half(), torch.zeros(8, 32, 32, dtype=torch.int64)
torch.testing.assert_close(F.nll_loss(x, target), F.nll_loss(x, target, reduction="none").mean())
