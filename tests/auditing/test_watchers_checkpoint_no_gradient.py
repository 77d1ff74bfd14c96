"""The watcher of a reentrant checkpoint that hides its parameters."""

import linecache
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointFunction, checkpoint, checkpoint_sequential

import bugbook
from bugbook import fixes

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")
reentrant = partial(checkpoint, use_reentrant=True)


def train(run, trained=("block", "head"), frozen=(), closure=False):
    layers = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("block", "head", "unused")})
    for name in frozen:
        layers[name].requires_grad_(False)
    optimizer = torch.optim.SGD(p for name in trained for p in layers[name].parameters())

    def passes():
        optimizer.zero_grad()
        layers.head(run(layers, torch.ones(2, 4))).sum().backward()

    with bugbook.audit() as audit:
        for _ in range(3):
            optimizer.step(passes if closure else passes())
    assert "failed" not in str(audit.not_watched.get("checkpoint_no_gradient"))
    assert not nn.modules.module._global_forward_pre_hooks
    return audit.hits


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: reentrant(m.block, x),
        lambda m, x: reentrant(m.block.forward, x),
        lambda m, x: reentrant(partial(m.block.__call__), x),
        lambda m, x: reentrant(lambda x: m.block(x).tanh(), x),
        lambda m, x: reentrant(lambda x: m.block(reentrant(torch.sin, x)), x),
        lambda m, x: reentrant(lambda xs: m.block(xs[0]), [x.requires_grad_()]),
        lambda m, x: reentrant(torch.compile(m.block, backend="eager"), x),
        lambda m, x: checkpoint_sequential([m.block, nn.Tanh()], 2, x, use_reentrant=True),
    ],
)
def test_a_block_without_a_gradient_is_a_hit_at_the_checkpoint(run):
    (hit,) = train(run)
    assert (hit.bug, hit.file, hit.calls) == ("checkpoint_no_gradient", __file__, 3)
    assert "reentrant" in linecache.getline(hit.file, hit.line)
    assert "2 of its parameters (20 elements)" in hit.seen


def test_a_step_with_a_closure_is_a_hit():
    (hit,) = train(lambda m, x: reentrant(m.block, x), closure=True)
    assert hit.calls == 2


def test_a_loss_without_a_graph_is_explained():
    block = nn.Linear(4, 4)
    with bugbook.audit() as audit, pytest.raises(RuntimeError, match="does not require grad"):
        reentrant(block, torch.ones(4)).sum().backward()
    (hit,) = audit.hits
    assert "the loss had no grad_fn" in hit.seen


def after_an_error(layers, x):
    with pytest.raises(ZeroDivisionError):
        reentrant(lambda x: 1 / 0, x)
    layers.unused(x)
    return layers.block(x)


ALL = ("block", "head", "unused")


@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize(
    ("run", "trained", "frozen"),
    [
        (lambda m, x: checkpoint(m.block, x, use_reentrant=False), ALL, ()),
        (lambda m, x: fixes.checkpoint(m.block, x), ALL, ()),
        (lambda m, x: reentrant(m.block, x.requires_grad_()), ALL, ()),
        (lambda m, x: reentrant(m.block, x), ALL, ["block"]),
        (lambda m, x: reentrant(lambda x: m.block(x), x), ALL, ["block"]),
        (lambda m, x: reentrant(m.block, x), ["head"], ()),
        (torch.no_grad()(lambda m, x: reentrant(m.block, x)), ALL, ()),
        (after_an_error, ALL, ()),
    ],
)
def test_near_misses_are_silent(run, trained, frozen, closure):
    assert train(run, trained, frozen, closure) == []


def test_a_subclass_keeps_its_own_forward():
    class Doubling(CheckpointFunction):
        @staticmethod
        def forward(ctx, function, preserve_rng_state, x):
            return 2 * function(x)

    with bugbook.audit():
        assert Doubling.apply(torch.abs, False, torch.ones(())) == 2
    assert Doubling.apply(torch.abs, False, torch.ones(())) == 2


def test_compiled_code_in_the_block_is_compiled_once():
    graphs, layer = [], nn.Linear(4, 4).requires_grad_(False)
    compiled = torch.compile(lambda x: layer(x), backend=lambda g, _: graphs.append(g) or g)
    assert train(lambda m, x: m.block(reentrant(lambda x: compiled(x), x))) == []
    assert len(graphs) == 1
