import torch

torch.set_num_threads(1)
norm = torch.nn.LayerNorm(4, dtype=torch.bfloat16)
norm(torch.randn(1000, 4).bfloat16()).sum().backward()
torch.testing.assert_close(norm.bias.grad, torch.full_like(norm.bias, 1000))
