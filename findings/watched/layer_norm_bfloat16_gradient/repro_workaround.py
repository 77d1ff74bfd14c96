import torch
import torch.nn.functional as F


# --- The workaround
def layer_norm(norm, x):  # in place of norm(x)
    affine = (None if p is None else p.float() for p in (norm.weight, norm.bias))
    return F.layer_norm(x.float(), norm.normalized_shape, *affine, norm.eps).to(x.dtype)


# --- The check
torch.set_num_threads(1)
norm, x = torch.nn.LayerNorm(4).bfloat16(), torch.randn(1000, 4).bfloat16()
layer_norm(norm, x).sum().backward()
torch.testing.assert_close(norm.bias.grad, torch.full_like(norm.bias, 1000))
