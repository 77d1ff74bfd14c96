import weakref

import pytest
import torch
from support import DEVICE, MACHINE

from bugbook.bugs.saved_hooks_leak.fix import save_on_cpu, saved_tensors_hooks

each_context = pytest.mark.parametrize(
    "hooks",
    [
        saved_tensors_hooks(lambda t: t, lambda t: t),
        saved_tensors_hooks(lambda t: {"view": t.view_as(t)}, lambda packed: packed["view"]),
        save_on_cpu(),
        save_on_cpu(pin_memory=bool(MACHINE.gpus)),
    ],
    ids=["identity", "a view in a dict", "save_on_cpu", "pinned"],
)


@each_context
@pytest.mark.parametrize("operator", [torch.tanh, torch.relu_, lambda x: x[1:].exp_()])
@pytest.mark.parametrize("backward", [False, True])
def test_an_output_is_freed_at_once(hooks, operator, backward):
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    with hooks:
        output = operator(weight * 2)
    if backward:
        with torch.autograd.set_multithreading_enabled(False):  # a GPU's thread may let go late
            output.sum().backward(retain_graph=True)
    storage = weakref.ref(output.untyped_storage())
    assert storage() is not None
    del output
    assert storage() is None


@each_context
def test_gradients_are_right_twice_over(hooks):
    def function(x):
        with hooks:
            return (x.tanh() * x).softmax(0)

    x = torch.linspace(-1, 1, 4, dtype=torch.float64, device=DEVICE, requires_grad=True)
    assert torch.autograd.gradcheck(function, x)
    assert torch.autograd.gradgradcheck(function, x)


def test_the_hook_gets_parameters_as_they_are_and_activations_uncopied():
    weight, seen = torch.nn.Parameter(torch.ones(4, device=DEVICE)), []
    with saved_tensors_hooks(seen.append, lambda t: t):
        output = weight.sin().tanh()
    assert seen[0] is weight
    assert seen[1].data_ptr() == output.data_ptr()


def test_a_hook_that_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="callable"):
        saved_tensors_hooks(None, lambda t: t)
