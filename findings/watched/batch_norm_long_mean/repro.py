import torch
import torch.nn.functional as F

torch.set_num_threads(1)
x = torch.randn(50_000, 4) + 4093
low, exact = (F.batch_norm(t, None, None, training=True) for t in (x, x.double()))
torch.testing.assert_close(low.double(), exact, rtol=0, atol=0.1)
