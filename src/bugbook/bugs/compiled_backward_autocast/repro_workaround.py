"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

# --- The workaround
import torch._functorch.config

torch._functorch.config.backward_pass_autocast = "off"


# --- The repro, with it
def router(tokens, weight):
    with torch.autocast("cpu", enabled=False):
        return tokens @ weight


def gradient(function):
    torch.manual_seed(0)
    weight = torch.randn(32, 4, requires_grad=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        scores = function(torch.randn(64, 32), weight)
    scores.square().sum().backward()
    return weight.grad


torch.testing.assert_close(gradient(torch.compile(router, backend="aot_eager")), gradient(router))


# --- A near miss: a product that is meant to be in bfloat16, in both passes
def layer(tokens, weight):
    return tokens @ weight


assert gradient(torch.compile(layer, backend="aot_eager")).equal(gradient(layer))
