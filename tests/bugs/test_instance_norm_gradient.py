import copy
import inspect
import itertools
import pickle
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_like
from torch import nn
from torch.utils.checkpoint import checkpoint

from bugbook import fixes
from bugbook.bugs.instance_norm_gradient.fix import InstanceNorm2d, InstanceNorm3d, instance_norm
from bugbook.bugs.instance_norm_gradient.repro_workaround import apply_norm

PAIRS = {4: (InstanceNorm2d, nn.InstanceNorm2d), 5: (InstanceNorm3d, nn.InstanceNorm3d)}
SHAPES = [(1, 3, 4, 5), (2, 3, 4, 5), (2, 3, 5, 1), (1, 3, 1, 5), (1, 1, 4, 5), (1, 3, 2, 1, 4)]
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def layouts(x):
    """The same values with each distinct order of the dims in memory, and with gaps."""
    found = {}
    for order in itertools.permutations(range(x.ndim)):
        ordered = torch.empty_permuted(x.shape, order, device=x.device).copy_(x)
        found[ordered.stride()] = ordered
    return [*found.values(), torch.stack([x, x], -1)[..., 0]]


def suggests_contiguous(x):
    """`cat` asks the C++ `suggest_memory_format`, from which torch 2.4's Python copy differs."""
    return torch.cat([x, x]).is_contiguous()


def both_passes(call, norm, x, grad):
    x = x.detach().requires_grad_()
    y = call(x)
    return y, *torch.autograd.grad(y, [x, *norm.parameters()], grad)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("training", [True, False])
def test_every_layout_gives_torchs_contiguous_results(shape, training):
    ours, theirs = (
        cls(shape[1], 1e-3, 0.3, True, True).to(DEVICE).train(training) for cls in PAIRS[len(shape)]
    )
    x, grad = torch.randn(2, *shape, device=DEVICE)
    for strided_x, strided_grad in zip(reversed(layouts(x)), layouts(grad), strict=True):
        got = both_passes(ours, ours, strided_x, strided_grad)
        assert_close(got, both_passes(theirs, theirs, x, grad))
        assert got[0].is_contiguous()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", SHAPES[:-1])
@pytest.mark.parametrize("cls", [nn.InstanceNorm2d, nn.BatchNorm2d])
def test_the_workaround_is_right_for_every_pair_of_layouts(shape, cls):
    norm, (x, grad) = cls(shape[1], affine=True), torch.randn(2, *shape)
    right = both_passes(norm, norm, x, grad)
    for pair in itertools.product(layouts(x), layouts(grad)):
        assert_close(both_passes(partial(apply_norm, norm), norm, *pair), right)


@pytest.mark.parametrize("shape", SHAPES)
def test_torch_is_wrong_just_where_the_proposed_check_differs_from_its_own(shape):
    """What upstream.md claims, with both checks written in Python."""
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    norm = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm3d)(shape[1])
    x, grad = torch.randn(2, *shape)
    right, wrong, predicted = both_passes(norm, norm, x, grad)[1], [], []
    for a, b in itertools.product(layouts(x), layouts(grad)):
        wrong.append(not both_passes(norm, norm, a, b)[1].allclose(right, atol=1e-3))
        dense = all(t.is_contiguous() or t.is_contiguous(memory_format=last) for t in (a, b))
        today = dense and suggests_contiguous(a) == suggests_contiguous(b)
        proposed = dense and a.is_contiguous() == b.is_contiguous()
        predicted.append(today and not proposed)
    if any(predicted) and not any(wrong):
        pytest.skip("this torch does not have the fault")
    assert wrong == predicted


def network(norm, after=nn.GELU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), norm(4, affine=True), after(), nn.Conv2d(4, 4, 3))


def gradients(model, x, call=None):
    loss = (call or model)(x).float().sin().sum()
    return torch.autograd.grad(loss, model[0].weight)


def torchscript(name):
    if not hasattr(torch.jit, name):
        pytest.skip("this torch has no TorchScript")
    return getattr(torch.jit, name)


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", fullgraph=True, **options)


WAYS = {
    "plain": lambda model: model,
    "compile": compiled,
    "compile, dynamic": partial(compiled, dynamic=True),
    "script": lambda model: torchscript("script")(model),
    "trace": lambda model: torchscript("trace")(model, torch.ones(2, 3, 8, 8)),
    "checkpoint": lambda model: partial(checkpoint, model, use_reentrant=False),
    "vmap": lambda model: lambda x: torch.vmap(model)(x[None])[0],
    "no batch dim": lambda model: lambda x: model(x[0]),
}


@pytest.mark.filterwarnings("ignore")  # torch's, about TorchScript
@pytest.mark.parametrize("way", WAYS)
def test_a_channels_last_network_has_the_contiguous_ones_gradient(way):
    model, x = (
        network(InstanceNorm2d).to(memory_format=torch.channels_last),
        torch.randn(1, 3, 9, 9),
    )
    assert_close(gradients(model, x, WAYS[way](model)), gradients(network(nn.InstanceNorm2d), x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("after", [nn.GELU, partial(nn.SiLU, inplace=True)])
def test_a_copy_is_still_cured_and_its_result_may_be_overwritten(clone, after):
    model = clone(network(InstanceNorm2d, after).to(memory_format=torch.channels_last))
    x = torch.randn(1, 3, 9, 9)
    assert_close(gradients(model, x), gradients(network(nn.InstanceNorm2d, after), x))


def test_under_autocast():
    model, x = (
        network(InstanceNorm2d).to(memory_format=torch.channels_last),
        torch.randn(1, 3, 9, 9),
    )
    (got,) = gradients(model, x, torch.autocast("cpu")(model))
    (right,) = gradients(network(nn.InstanceNorm2d), x)
    assert (got - right).norm() < 0.05 * right.norm()


def test_after_our_group_norm_which_hands_back_channels_last():
    x, norm = torch.randn(1, 4, 3, 3).double().requires_grad_(), fixes.GroupNorm(2, 4).double()

    def both(x):
        return norm(instance_norm(x).contiguous(memory_format=torch.channels_last))

    assert torch.autograd.gradcheck(both, x)


def test_second_derivatives():
    def permuted(x):
        return instance_norm(x).movedim(1, -1).contiguous().sin()

    x = torch.randn(1, 2, 2, 3).double().requires_grad_()
    assert torch.autograd.gradcheck(permuted, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(permuted, x)


def test_other_calls_and_bad_input_are_as_in_torch():
    x = torch.randn(2, 3, 4, 4, device=DEVICE)
    for args in [(x[:0],), (x[..., 0],), (x.long(),), (x.half(),), (x, None, None, x.new_ones(2))]:
        assert_like(instance_norm, F.instance_norm, *args)
    assert_like(instance_norm, F.instance_norm, x, use_input_stats=False)
    with pytest.raises(ValueError, match="more than 1 spatial element"):
        instance_norm(x[..., :1, :1])
    with pytest.raises(ValueError, match="expected 3D or 4D input"):
        InstanceNorm2d(3)(x[None])
    assert_close(InstanceNorm2d(3, momentum=None)(x), F.instance_norm(x))


@pytest.mark.parametrize("script", ["repro.py", "repro_batch_norm.py"])
def test_the_draft_quotes_the_recorded_scripts(script):
    folder = Path(inspect.getfile(instance_norm)).parent
    code = (folder / script).read_text().partition("\n\n")[2]
    assert f"```python\n{code}```" in (folder / "upstream.md").read_text()
