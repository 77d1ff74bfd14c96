"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import copy

import torch


# --- The workaround
def leave_the_fast_paths(model):  # call it once, when the model is built or loaded
    for module in model.modules():
        if hasattr(module, "activation_relu_or_gelu"):  # only the fast paths read it
            module.activation_relu_or_gelu = 0
        if hasattr(module, "use_nested_tensor"):
            module.use_nested_tensor = False


# --- The repro, with it, and then scripted, and with a bias for each key in a whole encoder
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
x = torch.randn(2, 6, 16)
position = torch.arange(6.0)
bias = -0.1 * (position[:, None] - position).abs()
per_key = torch.tensor([[0, 0, 0, 0, -1.0, -1.0]] * 2)
script = getattr(torch.jit, "script", copy.deepcopy)  # 2.16 has no TorchScript

for model, masks in (
    (copy.deepcopy(layer), (bias,)),
    (script(copy.deepcopy(layer)), (bias,)),
    (torch.nn.TransformerEncoder(layer, 2).eval(), (None, per_key)),
):
    expected = model(x, *masks)
    leave_the_fast_paths(model)
    with torch.no_grad():
        error = (model(x, *masks) - expected).abs().max().item()
    assert error < 1e-4, f"no_grad changes the output by {error:.2f}"

# --- A near miss: a causal mask, which the fast path reads rightly
causal = torch.nn.Transformer.generate_square_subsequent_mask(6)
with torch.no_grad():
    expected = layer(x, causal)
    leave_the_fast_paths(layer)
    torch.testing.assert_close(layer(x, causal), expected)
