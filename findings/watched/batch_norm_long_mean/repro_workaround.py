import torch
import torch.nn.functional as F

torch.set_num_threads(1)
x = torch.randn(50_000, 4) + 4093

# --- The workaround
out = F.batch_norm(x - 4000, None, None, training=True)  # a constant near the data's mean

# --- The check
exact = F.batch_norm(x.double(), None, None, training=True)
torch.testing.assert_close(out.double(), exact, rtol=0, atol=0.1)
