import torch
import torch.nn.functional as F

x, target = torch.full((8, 2, 32, 32), -10.0).half(), torch.zeros(8, 32, 32, dtype=torch.int64)

# --- The workaround
loss = F.nll_loss(x.float(), target)

# --- The check
assert loss == 10, loss
