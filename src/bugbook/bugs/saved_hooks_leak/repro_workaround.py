"""This passes if the workaround cures the repro, and leaves the gradients as they were."""

import gc
import weakref

import torch


# --- The workaround
def detaching(hooks):  # with detaching(save_on_cpu()): ...
    return torch.autograd.graph.saved_tensors_hooks(
        lambda t: hooks.pack_hook(t.detach()), hooks.unpack_hook
    )


# --- The repro, with it
graph = torch.autograd.graph
weight = torch.linspace(-1, 1, 256, requires_grad=True)
both = [graph.saved_tensors_hooks(lambda t: t, lambda t: t), graph.save_on_cpu()]
for hooks in both:
    with detaching(hooks):
        outputs = [weakref.ref(weight.tanh()) for _ in range(50)]
    gc.collect()
    assert all(output() is None for output in outputs), "outputs were never freed"


# --- A near miss: a graph that a backward pass clears, with a second derivative
def derivatives(hooks):
    with hooks:
        (first,) = torch.autograd.grad((weight.tanh() * weight).sum(), weight, create_graph=True)
    return first, torch.autograd.grad(first.sum(), weight)


for hooks in both:
    torch.testing.assert_close(derivatives(detaching(hooks)), derivatives(hooks), rtol=0, atol=0)
