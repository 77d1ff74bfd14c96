"""This passes if compiling leaves a float32 block's gradient as it was."""

import torch


def router(tokens, weight):
    with torch.autocast("cpu", enabled=False):
        return tokens @ weight


def gradient(function):
    torch.manual_seed(0)
    weight = torch.randn(32, 4, requires_grad=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        scores = function(torch.randn(64, 32), weight)
    scores.square().sum().backward()  # outside autocast, as its documentation advises
    return weight.grad


eager, compiled = gradient(router), gradient(torch.compile(router, backend="aot_eager"))
print(compiled.dtype, "holding only bfloat16 values:", compiled.equal(compiled.bfloat16().float()))
error = (compiled - eager).norm() / eager.norm()
assert error < 1e-5, f"the compiled gradient is off by {error:.1%}"
