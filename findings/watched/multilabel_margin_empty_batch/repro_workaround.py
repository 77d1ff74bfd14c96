import torch
import torch.nn.functional as F

x, target = torch.zeros(0, 3), torch.zeros(0, 3, dtype=torch.int64)

# --- The workaround
loss = F.multilabel_margin_loss(x, target, reduction="none").mean()

# --- The check
assert loss.isnan(), loss
