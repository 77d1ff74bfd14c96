"""Print, as JSON, the CPU time and the peak memory of a call once Inductor has compiled it."""

import itertools
import json
import os
import tempfile
import time
import timeit

import torch
import torch._functorch.config
import torch._inductor.config

os.environ.update(TORCHINDUCTOR_CACHE_DIR=tempfile.mkdtemp(), KINETO_LOG_LEVEL="6")
torch._inductor.config.cpp.vec_isa_ok = True  # the vector instructions that bug.toml turns off
torch.set_num_threads(1)


def loss(x, y, scale):
    return torch.nn.functional.huber_loss(x, y, delta=1.345 * scale) / scale


def spelled_out(x, y, scale):
    error = (x - y).abs()
    inner = error.clamp(max=1.345 * scale)
    return (inner * (error - inner / 2)).mean() / scale


def peak(call):
    with torch.autograd.profiler.profile(use_kineto=True, profile_memory=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


compiled, rewritten = (torch.compile(f, dynamic=True) for f in (loss, spelled_out))
ways = {  # each has a scale of its own, and so a compilation of its own
    "torch: compiled": (compiled, 2.0, True),
    "workaround: no cache": (compiled, 3.0, False),
    "spelled out, with a tensor": (rewritten, torch.tensor(2.0), True),
    "eager": (loss, 2.0, True),
}
seconds, memory = ({name: {} for name in ways} for _ in range(2))
for size in (2**14, 2**16, 2**18, 2**20, 2**22):
    x, y = torch.randn(size), torch.randn(size)
    for _, (name, (function, scale, cache)) in itertools.product(range(15), ways.items()):

        def call(function=function, arguments=(x, y, scale)):
            return function(*arguments)

        with torch._functorch.config.patch(enable_autograd_cache=cache):
            torch.testing.assert_close(call(), loss(x, y, float(scale)), rtol=1e-3, atol=0)
        took = timeit.timeit(call, timer=time.process_time, number=5) / 5
        seconds[name][size] = float(f"{min(took, seconds[name].get(size, took)):.3g}")
        memory[name][size] = memory[name].get(size) or peak(call)
print(json.dumps([seconds, memory]))
