"""This passes if an output that nothing refers to is freed, whichever hooks saved it."""

import gc
import weakref

import torch

graph = torch.autograd.graph
weight = torch.ones(256, requires_grad=True)


def survivors(hooks):
    with hooks:
        outputs = [weakref.ref(weight.tanh()) for _ in range(50)]
    gc.collect()
    return sum(output() is not None for output in outputs)


identity = survivors(graph.saved_tensors_hooks(lambda t: t, lambda t: t))
offloaded = survivors(graph.save_on_cpu())
print(f"of 50 outputs, {identity} survive an identity hook and {offloaded} survive save_on_cpu")
assert identity == offloaded == 0, "outputs were never freed"
