"""This passes if the workaround cures both repros, and leaves a near miss as it was."""

import os

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


# --- The workaround
def steps_of(x):  # once, before a loop that would take x[t]
    return x.unbind()


def run_padded(rnn, padded, lengths):  # in place of packing, running and unpacking
    assert not rnn.bidirectional
    assert min(lengths) > 0
    output = rnn(padded)[0].movedim(int(rnn.batch_first), 1)
    ends = torch.as_tensor(lengths, device=output.device) - 1
    last = output[torch.arange(len(ends)), ends]  # the top layer's final h
    beyond = torch.arange(output.size(1), device=output.device) > ends[:, None]
    return output.masked_fill(beyond[..., None], 0).movedim(1, int(rnn.batch_first)), last


# --- The repros, with it
def recurrent(x):
    return run_padded(torch.nn.LSTM(32, 32), x, [len(x) - shorter for shorter in range(8)])[0]


def backward_bytes(forward, steps):
    x = torch.ones(steps, 8, 32, requires_grad=True)
    loss = forward(x).sum()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(loss, x, retain_graph=True)
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events)


os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
for forward in (recurrent, lambda x: sum(steps_of(x))):
    growth = backward_bytes(forward, 200) / backward_bytes(forward, 50)
    assert growth < 8, "the backward pass is quadratic"

# --- A near miss: short sequences in no order, through two layers
lengths = [3, 5, 1, 5, 2]
for kind in (torch.nn.LSTM, torch.nn.GRU):
    for first in (False, True):
        rnn = kind(3, 4, num_layers=2, batch_first=first).double()
        x = torch.randn(5, 5, 3, dtype=torch.float64, requires_grad=True)
        output, h = rnn(pack_padded_sequence(x, lengths, first, enforce_sorted=False))
        h = h[0] if kind is torch.nn.LSTM else h
        results = run_padded(rnn, x, lengths), (pad_packed_sequence(output, first)[0], h[-1])
        torch.testing.assert_close(*results)
        inputs = [x, *rnn.parameters()]
        gradients = (torch.autograd.grad(y.sum() + last.sum(), inputs) for y, last in results)
        torch.testing.assert_close(*gradients)
