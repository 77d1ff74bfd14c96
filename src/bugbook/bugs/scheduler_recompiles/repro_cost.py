"""Print, as JSON, each step's seconds and the growth of Python's heap, for both kinds of rate."""

import gc
import json
import time
import tracemalloc

import torch
import torch._dynamo


def steps(lr, count=14):
    torch._dynamo.reset()
    weight = torch.nn.Parameter(torch.ones(8))
    weight.grad = torch.ones(8)
    optimizer = torch.optim.AdamW([weight], lr=lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    step = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    for _ in range(count):
        started = time.process_time()
        step()
        yield time.process_time() - started
        scheduler.step()


def heap(lr):
    held = []
    for _ in steps(lr):
        gc.collect()
        if not held:
            tracemalloc.start()  # after the first graph, which every program needs
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return held


torch.set_num_threads(1)
list(steps(0.01, 1))  # imports the compiler
rates = {"float": lambda: 0.01, "tensor": lambda: torch.tensor(0.01)}
seconds = {kind: list(steps(make())) for kind, make in rates.items()}
held = {kind: heap(make()) for kind, make in rates.items()}
print(json.dumps({"seconds": seconds, "bytes": held}))
