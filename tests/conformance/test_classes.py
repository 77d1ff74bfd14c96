"""Each fix of a module or an optimizer, on the samples of torch's databases, against torch's."""

import copy
import inspect
import pickle
import sys
from unittest import mock

import pytest
import torch
from subjects import assert_same, each, floats_in, gradients, loss_of, map_floats, slow_paths
from torch import nn

each_module = each(
    lambda subject: subject.is_a(nn.Module) and subject.name == f"torch.nn.{subject.attribute}"
)
each_optimizer = each(lambda subject: subject.is_a(torch.optim.Optimizer))
pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about its own samples


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@each(lambda subject: not inspect.isbuiltin(subject.theirs))
def test_it_has_torchs_parameters_and_can_be_pickled(subject):
    ours, theirs = (inspect.signature(f).parameters for f in (subject.ours, subject.theirs))
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in ours.values())
    optional = [p for p in theirs.values() if p.default is not p.empty and p.name[0] != "_"]
    assert passes_on or [p.name for p in optional if p.name not in ours] == []
    assert pickled(subject.ours) is subject.ours


# Modules


def built(cls, training, most=6):
    """From torch's samples: the arguments to make a module with, and the call to make of it."""
    from torch.testing._internal.common_modules import module_db

    (info,) = (info for info in module_db if info.module_cls is cls)
    torch.manual_seed(0)
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False}
    samples = list(info.module_inputs_func(info, training=training, **options))
    for sample in samples[:: -(-len(samples) // most)]:
        call = sample.forward_input.args, sample.forward_input.kwargs
        yield sample.constructor_input, map_floats(torch.detach, call)


def made(cls, given, training):
    module = cls(*given.args, **given.kwargs).train(training)
    for part in module.modules():
        for name in {"p", "dropout"} & vars(part).keys():
            setattr(part, name, 0.0)
    return module


def forward(module, call):
    return module(*call[0], **call[1])


def backward(module, call):
    result = forward(module, call)
    return result, gradients(loss_of(result), list(module.parameters()) or [result])


def in_inference_mode(module, call):
    with torch.inference_mode():
        return forward(module, call)


def by_keyword(module, call):
    names = inspect.signature(next(c for c in type(module).mro() if is_torchs(c)).forward)
    return module(**dict(zip(list(names.parameters)[1:], call[0], strict=False)), **call[1])


def is_torchs(cls):
    return cls.__module__.startswith("torch.")


def compiled(module, call):
    torch.compiler.reset()
    return backward(torch.compile(module, backend="aot_eager"), call)


def func_grad(module, call):
    def loss(parameters):
        return loss_of(torch.func.functional_call(module, parameters, *call))

    return torch.func.grad(loss)(dict(module.named_parameters())) if module.state_dict() else {}


USES = {
    "backward": backward,
    "inference_mode": in_inference_mode,
    "keywords": by_keyword,
    "compile": compiled,
    "func.grad": func_grad,
    "script": lambda module, call: in_inference_mode(torch.jit.script(module), call),
    "pickle": lambda module, call: backward(pickled(module), call),
    "deepcopy": lambda module, call: in_inference_mode(copy.deepcopy(module), call),
}


def compare(ours, theirs, use, call):
    """Returns whether torch had an answer, which it has not for a query with no key."""
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    with slow_paths():
        expected = use(copy.deepcopy(theirs).double(), map_floats(torch.Tensor.double, call))
    if any(y.isnan().any() for y in floats_in(expected)):
        return False
    for _ in range(2):
        assert_same(use(ours, call), expected, tolerance=1e-2)
    return True


@each_module
@pytest.mark.parametrize("way", USES)
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_a_module_is_torchs(subject, way, training):
    if way == "script" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    compared = 0
    for given, call in built(subject.theirs, training, 1 if way in ("compile", "script") else 6):
        ours, theirs = (made(cls, given, training) for cls in (subject.ours, subject.theirs))
        compared += compare(ours, theirs, USES[way], call)
    assert compared


PARENTS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.Transformer)


@each(lambda s: s.is_a(nn.Module) and s.theirs in vars(sys.modules[PARENTS[0].__module__]).values())
@pytest.mark.parametrize("way", ["backward", "inference_mode"])
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_a_module_works_inside_torchs_own(subject, way, training):
    compared = 0
    for parent in PARENTS:
        for given, call in built(parent, training, 4):
            theirs = made(parent, given, training)
            with mock.patch(f"{parent.__module__}.{subject.attribute}", subject.ours):
                ours = made(parent, given, training)
            if any(isinstance(part, subject.ours) for part in ours.modules()):
                compared += compare(ours, theirs, USES[way], call)
    assert compared


# Optimizers


def settings_of(cls):
    from torch.testing._internal.common_optimizers import optim_db

    (info,) = (info for info in optim_db if info.optim_cls is cls)
    return [sample.kwargs for sample in info.optim_inputs_func(device="cpu")]


def optimizer_of(cls, settings):
    """With two groups, and parameters that are transposed, sliced and without a gradient."""
    torch.manual_seed(0)
    values = [torch.randn(3, 4), torch.randn(4, 5).T, torch.randn(4, 6)[:, ::2], torch.randn(2)]
    first, *others = map(nn.Parameter, values)
    groups = [{"params": [first]}, {"params": others, "lr": 0.1, "weight_decay": 0.1}]
    return cls(params=groups, **copy.deepcopy(settings))


def trained(optimizer, step=None):
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    for number in range(3):
        for parameter in parameters[:-1]:
            parameter.grad = (parameter.detach() + number).cos().contiguous()
        (step or optimizer.step)()
        optimizer.param_groups[0]["lr"] = optimizer.param_groups[0]["lr"] / 2
    return parameters, optimizer.state_dict()["state"]


@each_optimizer
@pytest.mark.parametrize("way", ["default", "foreach", "fused"])
def test_an_optimizer_takes_torchs_steps(subject, way):
    compared = 0
    for settings in settings_of(subject.theirs):
        if way != "default" and floats_in(settings):
            continue  # torch refuses tensors for its numbers there
        ours = optimizer_of(subject.ours, settings | ({} if way == "default" else {way: True}))
        assert_same(trained(ours), trained(optimizer_of(subject.theirs, settings)), 1e-5)
        compared += 1
    assert compared


@each_optimizer
@pytest.mark.parametrize("way", ["pickle", "deepcopy", "state dict", "compile"])
def test_an_optimizer_goes_on_as_torchs_would(subject, way):
    ours, theirs = (optimizer_of(cls, {"lr": 0.01}) for cls in (subject.ours, subject.theirs))
    for optimizer in (ours, theirs):
        trained(optimizer)
    if way == "state dict":
        states = [copy.deepcopy(optimizer.state_dict()) for optimizer in (ours, theirs)]
        ours.load_state_dict(states[1])
        theirs.load_state_dict(states[0])
    ours = {"pickle": pickled, "deepcopy": copy.deepcopy}.get(way, lambda same: same)(ours)
    torch.compiler.reset()
    step = torch.compile(ours.step, backend="eager") if way == "compile" else None
    assert_same(trained(ours, step), trained(theirs), 1e-5)
