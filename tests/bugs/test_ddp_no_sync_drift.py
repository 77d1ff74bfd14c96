import collections
import copy
import dataclasses

import pytest
import torch
import torch.distributed as dist
from support import DEVICE, MACHINE

from bugbook.bugs.ddp_no_sync_drift import fix

PLACE = torch.device("cpu") if MACHINE.dry else DEVICE  # gloo copies on streams of its own


@pytest.fixture(autouse=True, scope="module")
def _one_rank():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


class Heads(torch.nn.ModuleList):
    def __init__(self, pack=lambda y: y):
        torch.manual_seed(0)
        super().__init__(torch.nn.Linear(3, 2, device=PLACE) for _ in range(3))
        self.pack = pack

    def forward(self, x, task):
        return self.pack(self[task](x).tanh())


def idle_rank(calls, bucket):
    """Average with a second rank whose gradients are 0."""
    calls.append(bucket.index())
    done = torch.futures.Future(devices=[PLACE] if PLACE.type == "cuda" else None)
    done.set_result(bucket.buffer().div_(2))
    return done


def wrap(model, wrapper=fix.DistributedDataParallel, **options):
    ddp, calls = wrapper(model, find_unused_parameters=True, **options), []
    ddp.register_comm_hook(calls, idle_rank)
    return ddp, calls


def inputs():
    return torch.linspace(-1, 1, 12, device=PLACE).view(4, 3)


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("set_to_none", [False, True])
def test_gradients_match_float64_with_one_all_reduce_a_step(as_view, set_to_none):
    model = Heads()
    reference = copy.deepcopy(model).double()
    ddp, calls = wrap(model, gradient_as_bucket_view=as_view)
    for first, last in ((0, 1), (1, 0), (1, 1)):
        for each in (model, reference):
            each.zero_grad(set_to_none=set_to_none)
        x, exact = inputs().requires_grad_(), inputs().double().requires_grad_()
        with ddp.no_sync():
            ddp(x, first).sum().backward()
        ddp(x, last).sum().backward()
        (reference(exact, first) + reference(exact, last)).sum().backward()
        expected = [
            p.grad if p.grad is None else p.grad.float() / 2 for p in reference.parameters()
        ]
        torch.testing.assert_close([p.grad for p in model.parameters()], expected)
        torch.testing.assert_close(x.grad, exact.grad.float())
    assert len(calls) == 3


def test_a_gradient_that_torch_misses_is_averaged():
    def final(wrapper):
        ddp, _ = wrap(model := Heads(), wrapper)
        model[0].bias.grad = torch.ones_like(model[0].bias)
        ddp(inputs(), 1).sum().backward()
        return model[0].bias.grad.tolist()

    assert final(torch.nn.parallel.DistributedDataParallel) == [1, 1]
    assert final(fix.DistributedDataParallel) == [0.5, 0.5]


def test_nested_outputs_keep_their_form_and_need_not_all_be_used():
    ddp, _ = wrap(model := Heads(lambda y: {"y": y, "rest": (y.exp(), y.argmax(), "name")}))
    model[0].bias.grad = torch.ones_like(model[0].bias)
    output, expected = ddp(inputs(), 1), model(inputs(), 1)
    assert output["rest"][2] == "name"
    torch.testing.assert_close(output["rest"][:2], expected["rest"][:2])
    output["y"].sum().backward()
    assert model[0].bias.grad.tolist() == [0.5, 0.5]


@dataclasses.dataclass(frozen=True)
class Frozen:
    y: torch.Tensor


class Outputs(dict):
    y = property(lambda self: self["y"])


@pytest.mark.parametrize("kind", [Frozen, Outputs, collections.namedtuple("Named", "y")])
def test_each_container_that_torch_looks_into(kind):
    ddp, _ = wrap(model := Heads(lambda y: kind(y=y)))
    model[0].bias.grad = torch.ones_like(model[0].bias)
    output = ddp(inputs(), 1)
    assert type(output) is kind
    output.y.sum().backward()
    assert model[0].bias.grad.tolist() == [0.5, 0.5]


def test_an_output_without_a_gradient_is_passed_on():
    ddp, _ = wrap(model := Heads(torch.argmax))
    model[0].bias.grad = torch.ones_like(model[0].bias)
    assert ddp(inputs(), 1) == model(inputs(), 1)


class Spare(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.spare, self.used, _ = Heads()

    def forward(self, x):
        return self.used(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("how", ["scripted", "compiled inside", "compiled outside"])
def test_a_scripted_or_compiled_module(how):
    if how == "scripted" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    model = torch.jit.script(Spare()) if how == "scripted" else Spare()
    ddp, _ = wrap(torch.compile(model, backend="eager") if how == "compiled inside" else model)
    model.spare.bias.grad = torch.ones_like(model.spare.bias)
    run = torch.compile(ddp, backend="aot_eager") if how == "compiled outside" else ddp
    run(inputs()).sum().backward()
    assert model.spare.bias.grad.tolist() == [0.5, 0.5]


def test_hooks_are_called_only_with_gradients_and_can_be_removed():
    ddp, _ = wrap(model := Heads())
    bias, calls = model[0].bias, []
    handle = bias.register_hook(lambda grad: grad.clamp(max=1))
    bias.register_post_accumulate_grad_hook(calls.append)
    for expected in (0.5, 0.5, 2):
        if expected == 2:
            handle.remove()
        model.zero_grad()
        with ddp.no_sync():
            ddp(inputs() * 0, 0).atanh().sum().backward()
        ddp(inputs(), 1).sum().backward()
        assert bias.grad.tolist() == pytest.approx([expected] * 2)
    assert len(calls) == 3


def test_a_gradient_that_is_dropped_after_the_forward_pass_stays_none():
    ddp, _ = wrap(model := Heads())
    ddp(inputs(), 0).sum().backward()
    loss = ddp(inputs(), 1).sum()
    model.zero_grad()
    loss.backward()
    assert model[0].bias.grad is None
