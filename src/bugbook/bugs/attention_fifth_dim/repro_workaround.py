"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import os

import torch


# --- The workaround
def attend(query, key, value, *, dropout_p=0.0, is_causal=False, scale=None):
    assert query.shape[:-2] == key.shape[:-2] == value.shape[:-2], "expand them first"
    assert scale is None or scale > 0, "the fused kernel can give NaN"
    q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (query, key, value))
    output = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, dropout_p=dropout_p, is_causal=is_causal, scale=scale
    )
    return output.reshape(*query.shape[:-1], value.size(-1)).contiguous()


# --- The repro, with it, for three, five and six dims
os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
torch.set_num_threads(1)  # the fused kernel has a buffer for each thread
torchs = torch.nn.functional.scaled_dot_product_attention


def mib_allocated(function, x):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function(x, x, x)
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events) / 2**20


x = torch.ones(1, 2, 2048, 32)  # batch, heads, tokens, width
four = mib_allocated(torchs, x)
for other in (x[0], x[None], x[None, None]):
    assert mib_allocated(attend, other) < 4 * four, "attention stored every score"

# --- A near miss: small inputs keep their values and gradients, so the samples do not mix
torch.manual_seed(0)
for batch in ((4,), (2, 3), (2, 3, 2)):
    inputs = [torch.randn(*batch, tokens, 8, requires_grad=True) for tokens in (5, 16, 16)]
    for causal in (False, True):
        results = [f(*inputs, is_causal=causal) for f in (attend, torchs)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in results))
