import weakref
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE, MACHINE

from bugbook.bugs.saved_hooks_leak.fix import save_on_cpu, saved_tensors_hooks

Packed = namedtuple("Packed", "device tensor")
each_context = pytest.mark.parametrize(
    "hooks",
    [
        saved_tensors_hooks(lambda t: t, lambda t: t),
        saved_tensors_hooks(lambda t: {"view": t.view_as(t)}, lambda packed: packed["view"]),
        saved_tensors_hooks(lambda t: [Packed(t.device, t)], lambda packed: packed[0].tensor),
        saved_tensors_hooks(lambda t: SimpleNamespace(kept=t), lambda packed: packed.kept),
        save_on_cpu(),
        save_on_cpu(pin_memory=bool(MACHINE.gpus)),
    ],
    ids=["identity", "a view in a dict", "a named tuple", "an object", "save_on_cpu", "pinned"],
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


def test_the_hook_gets_the_tensors_that_torch_would_give_it():
    weight, seen = torch.nn.Parameter(torch.ones(4, device=DEVICE)), []
    with saved_tensors_hooks(seen.append, lambda t: t):
        output = weight.sin().tanh()
    assert seen[0] is weight
    assert seen[1] is output


def test_what_is_kept_has_the_same_memory_and_attributes():
    hidden, unpacked = torch.ones(4, requires_grad=True) * 2, []
    hidden.tag = "kept"
    with saved_tensors_hooks(lambda t: t, lambda t: unpacked.append(t) or t):
        hidden.sin().sum().backward()
    assert (unpacked[0].data_ptr(), unpacked[0].tag) == (hidden.data_ptr(), "kept")


@pytest.mark.parametrize("hide", [lambda t: lambda: t, lambda t: {"all": [t]}, lambda t: t.clone])
def test_a_tensor_that_cannot_be_detached_is_refused(hide):
    weight = torch.ones(4, requires_grad=True)
    with saved_tensors_hooks(lambda t: hide(t.detach()), lambda packed: packed):
        weight.tanh()
    refusal = pytest.raises(NotImplementedError, match="cannot be detached")
    with saved_tensors_hooks(hide, lambda packed: packed), refusal:
        weight.tanh()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # the compiler's, about the hooks that it cannot trace
@pytest.mark.parametrize("inside", [False, True])
def test_it_compiles(inside):
    def hooked(function, x):
        with save_on_cpu():
            return function(x)

    def function(x):
        return x.tanh() * x

    x, compiled = torch.ones(4, requires_grad=True), partial(torch.compile, backend="aot_eager")
    y = compiled(hooked)(function, x) if inside else hooked(compiled(function), x)
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, function(x))))


def test_a_hook_that_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="callable"):
        saved_tensors_hooks(None, lambda t: t)


def test_a_hook_that_keeps_its_argument_in_a_list_is_refused():
    def run(keep):
        kept = []
        with saved_tensors_hooks(lambda t: kept.append(keep(t)), lambda _: kept[-1]):
            torch.ones(2, requires_grad=True).tanh().sum().backward()

    run(torch.Tensor.detach)
    with pytest.raises(NotImplementedError, match="can leak"):
        run(lambda t: t)
