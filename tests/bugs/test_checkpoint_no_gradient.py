"""The fix is the card's one argument and a precaution, so these cases try both cures."""

import copy
import pickle
from functools import partial

import pytest
import torch
from support import DEVICE
from torch import nn
from torch.utils.checkpoint import CheckpointError

from bugbook import fixes
from bugbook.bugs.checkpoint_no_gradient.fix import checkpoint

HALF = torch.float16 if DEVICE.type == "cuda" else torch.bfloat16


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


@pytest.fixture
def block():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 4)).to(DEVICE)


@pytest.fixture
def x():
    return torch.linspace(-1, 1, 24, device=DEVICE).view(6, 4)


def on_the_side(run, block, x):
    kept = []
    return run(lambda x: kept.append(block(x)) or x.sin(), x) + kept[0]


def in_half(autocast, run, block, x):
    with autocast(DEVICE.type, HALF):
        return run(block, run(block, x)).float()


def offloaded(run, block, x):
    with fixes.save_on_cpu():
        return run(block, run(block, x))


USES = {
    "once": lambda run, block, x: run(block, x),
    "tied weights": lambda run, block, x: run(block, run(block, x)) + block(x),
    "nested": lambda run, block, x: run(partial(run, block), x),
    "keyword": lambda run, block, x: run(lambda x, by: block(x) * by, x, by=3),
    "tensor by keyword": lambda run, block, x: run(lambda x, y: block(x) + y, x, y=x),
    "only a keyword": lambda run, block, x: run(block, input=x),
    "all by keyword": lambda run, block, x: run(function=block, input=x),
    "containers": lambda run, block, x: run(lambda xs: {"y": block(xs[0])}, [x])["y"],
    "integers": lambda run, block, x: run(lambda rows: block(x[rows]), x.argmax(0)),
    "empty": lambda run, block, x: run(block, x[:0]),
    "on the side": on_the_side,
    "autocast": partial(in_half, torch.autocast),
    "our autocast": partial(in_half, fixes.autocast),
    "our save_on_cpu": offloaded,
}


@pytest.mark.parametrize("use", USES)
def test_it_gives_the_values_and_gradients_of_no_checkpoint(block, x, use):
    results = []
    for run in (checkpoint, directly):
        torch.manual_seed(0)
        block.zero_grad()
        y = USES[use](run, block, x)
        y.square().sum().backward()
        results.append([y, torch.rand(2, device=DEVICE), *(p.grad for p in block.parameters())])
    torch.testing.assert_close(*results)


def test_it_keeps_no_activation_even_if_asked_to_be_reentrant(block, x):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        y = checkpoint(block, x, use_reentrant=True)
    assert y.requires_grad
    assert [t.data_ptr() for t in saved if t.numel()] in ([], [x.data_ptr()])


def test_second_derivatives_are_right(block, x):
    assert torch.autograd.gradgradcheck(
        partial(checkpoint, block.double().eval()), x[:1].double().requires_grad_()
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_records_nothing_in_evaluation(block, x, mode):
    with mode():
        y = checkpoint(block.eval(), x)
    assert not y.requires_grad
    torch.testing.assert_close(y, block(x))


def test_a_block_that_changes_between_its_runs_is_refused(block, x):
    sizes = iter((6, 3))
    y = checkpoint(lambda x: block(x[: next(sizes)]), x)
    with pytest.raises(CheckpointError):
        y.sum().backward()


@pytest.mark.parametrize("use", ["only a keyword", "all by keyword", "containers"])
def test_an_input_that_is_changed_in_place_is_refused(block, x, use):
    y = USES[use](checkpoint, nn.Sequential(nn.SiLU(inplace=True), block), x)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("use", ["once", "tensor by keyword", "containers"])
@pytest.mark.parametrize("compiler", [torch.compile, fixes.compile])
def test_it_compiles_without_a_graph_break(block, x, compiler, use):
    block.eval()
    call = USES[use]
    compiled = compiler(lambda x: call(checkpoint, block, x), backend="aot_eager", fullgraph=True)
    ours, theirs = (torch.autograd.grad(f(x).sum(), block.parameters()) for f in (compiled, block))
    torch.testing.assert_close(ours, theirs)


class Twice(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block, self.run = block, checkpoint

    def forward(self, x):
        return self.run(self.block, self.run(self.block, x))


@pytest.mark.parametrize("wrapper", [nn.parallel.DistributedDataParallel, None])
def test_a_copy_trains_with_a_scaler_and_in_ddp(block, x, wrapper, monkeypatch):
    block, x = block.cpu().eval(), x.cpu()
    model = pickle.loads(pickle.dumps(copy.deepcopy(Twice(block))))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        for forward in (wrapper(model) if wrapper else model, nn.Sequential(block, block)):
            optimizer = torch.optim.SGD(forward.parameters(), lr=0.1)
            scaler = torch.amp.GradScaler("cpu")
            for _ in range(2):
                optimizer.zero_grad()
                scaler.scale(forward(x).square().mean()).backward()
                scaler.step(optimizer)
                scaler.update()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(model.block.state_dict(), block.state_dict())
