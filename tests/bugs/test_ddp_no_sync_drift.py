import copy
import types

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
    assert not model._forward_hooks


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


def test_an_output_that_hides_its_tensors_is_refused():
    ddp, _ = wrap(model := Heads(lambda y: types.SimpleNamespace(y=y)))
    model[0].bias.grad = torch.ones_like(model[0].bias)
    with pytest.raises(TypeError, match="returned a SimpleNamespace"):
        ddp(inputs(), 1)
    with torch.no_grad():
        assert ddp(inputs(), 1).y.shape == (4, 2)
