"""This passes if a packed LSTM's backward pass allocates in proportion to the length."""

import os

import torch
from torch.nn.utils.rnn import pack_sequence

os.environ["KINETO_LOG_LEVEL"] = "6"  # keep the profiler quiet
lstm = torch.nn.LSTM(32, 32)


def backward_bytes(steps):
    packed = pack_sequence([torch.ones(steps - shorter, 32) for shorter in range(8)])
    loss = lstm(packed)[0].data.sum()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(loss, list(lstm.parameters()), retain_graph=True)
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events)


growth = backward_bytes(200) / backward_bytes(50)
print(f"4 times the length allocates {growth:.1f} times the bytes")
assert growth < 8, "the backward pass is quadratic"  # between linear's 4 and quadratic's 16
