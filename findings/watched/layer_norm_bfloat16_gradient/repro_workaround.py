import torch

torch.set_num_threads(1)
norm, x = torch.nn.LayerNorm(4), torch.randn(1000, 4).bfloat16()

# --- The workaround
out = norm(x.float()).to(x.dtype)  # with the norm's parameters in float32

# --- The check
out.sum().backward()
torch.testing.assert_close(norm.bias.grad, torch.full_like(norm.bias, 1000))
