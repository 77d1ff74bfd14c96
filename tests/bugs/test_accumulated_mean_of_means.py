import copy
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import DEVICE
from torch import nn
from torch.nn.functional import cross_entropy

from bugbook.bugs.accumulated_mean_of_means import fix
from bugbook.bugs.accumulated_mean_of_means.fix import split_cross_entropy

SIZES = [1, 0, 5, 2]


def sample(kind, extra=()):
    torch.manual_seed(0)
    logits = torch.randn(8, 200, *extra, dtype=torch.float64, device=DEVICE, requires_grad=True)
    if kind == "probabilities":
        return logits, torch.randn_like(logits).softmax(1)
    target = torch.randint(200, (8, *extra), device=DEVICE)
    target[0], target[3] = (156, 1) if kind == "uint8" else (-100, -100)  # 156 is -100 in uint8
    return logits, target.byte() if kind == "uint8" else target


def summed(logits, target, **options):
    losses = split_cross_entropy(iter(target.split(SIZES)), **options)
    return sum(loss(piece) for loss, piece in zip(losses, logits.split(SIZES), strict=True))


def assert_is_the_whole_batchs(logits, target, **options):
    ours, whole = (
        (loss, torch.autograd.grad(loss, logits))
        for loss in (summed(logits, target, **options), cross_entropy(logits, target, **options))
    )
    torch.testing.assert_close(ours, whole, rtol=1e-12, atol=1e-14, equal_nan=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("extra", [(), (3,), (3, 2)])
@pytest.mark.parametrize("kind", ["indices", "probabilities"])
def test_it_has_the_loss_and_gradient_of_the_whole_batch(kind, extra, smoothing, weighted):
    logits, target = sample(kind, extra)
    weight = torch.rand(200, dtype=torch.float64, device=DEVICE) if weighted else None
    assert_is_the_whole_batchs(logits, target, weight=weight, label_smoothing=smoothing)


@pytest.mark.parametrize("ignored", [-100, 1])
def test_uint8_targets_and_an_ignored_class(ignored):
    weight = torch.rand(200, dtype=torch.float64, device=DEVICE)
    assert_is_the_whole_batchs(*sample("uint8"), weight=weight, ignore_index=ignored)


def test_a_step_with_no_label_is_as_in_torch():
    logits, target = sample("indices")
    assert_is_the_whole_batchs(logits, target.fill_(-100))


@pytest.mark.parametrize("kind", ["indices", "probabilities"])
def test_targets_without_a_batch_dim(kind):
    logits, target = sample(kind)
    total = sum(loss(row) for loss, row in zip(split_cross_entropy(target), logits, strict=True))
    torch.testing.assert_close(total, cross_entropy(logits, target))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_long_sum_in_half_precision_is_right(dtype):
    logits = torch.randn(100_000, 4, device=DEVICE).to(dtype)
    target, weight = torch.randint(4, (100_000,), device=DEVICE), logits.new_ones(4)
    (loss,) = split_cross_entropy([target], weight=weight)
    torch.testing.assert_close(loss(logits), cross_entropy(logits.float(), target))


def test_with_a_scaler_autocast_and_clipping():
    torch.manual_seed(0)
    x, (_, target) = torch.randn(8, 4, device=DEVICE), sample("indices")
    model = nn.Linear(4, 200, device=DEVICE)
    exact = copy.deepcopy(model)
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler(DEVICE.type)
    for piece, loss in zip(x.split(SIZES), split_cross_entropy(target.split(SIZES)), strict=True):
        with torch.autocast(DEVICE.type, torch.float16):
            value = loss(model(piece))
        scaler.scale(value).backward()
    scaler.unscale_(optimizer)
    cross_entropy(exact(x), target).backward()
    norms = [nn.utils.clip_grad_norm_(each.parameters(), 0.1) for each in (model, exact)]
    torch.testing.assert_close(*norms, rtol=0.01, atol=0)


def test_it_runs_in_inference_mode():
    logits, target = sample("indices")
    with torch.inference_mode():
        torch.testing.assert_close(summed(logits, target), cross_entropy(logits, target))


def test_new_targets_do_not_recompile_it():
    graphs = []
    run = torch.compile(
        lambda loss, x: loss(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    logits, target = sample("indices")
    for row in range(4, 7):
        target[row] = -100
        (loss,) = split_cross_entropy([target.clone()])
        torch.testing.assert_close(run(loss, logits), cross_entropy(logits, target))
    assert len(graphs) == 1


def test_no_targets_are_refused():
    with pytest.raises(ValueError, match="at least one micro-batch"):
        split_cross_entropy([])


RANK = """
import copy, runpy, sys, pytest, torch
from torch import distributed
from bugbook.bugs.accumulated_mean_of_means import fix

accumulate = runpy.run_path(fix.__file__.replace("fix.py", "repro_workaround.py"))["accumulate"]
rank = int(sys.argv[1])
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)
model, x, y = torch.nn.Linear(4, 3), torch.randn(2, 2, 5, 4), torch.randint(3, (2, 2, 5))
y[0, 0], y[0, 1, 2:] = -100, -100
ddp = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))

def check(weight=None):
    loss = torch.nn.functional.cross_entropy(model(x).flatten(0, 2), y.flatten(), weight)
    torch.testing.assert_close(ddp.module.weight.grad, torch.autograd.grad(loss, model.weight)[0])
    ddp.zero_grad()

for weight in (None, torch.rand(3)):
    first, last = fix.split_cross_entropy(y[rank], weight=weight, group=distributed.group.WORLD)
    with ddp.no_sync():
        first(ddp(x[rank, 0])).backward()
    last(ddp(x[rank, 1])).backward()
    check(weight)
accumulate(ddp, zip(x[rank], y[rank]))
check()

with pytest.raises(ValueError, match="whose labels"):
    fix.split_cross_entropy(y[rank])
if rank:
    (alone,) = fix.split_cross_entropy([y[1, 0]], group="local")
    torch.testing.assert_close(alone(x[1, 0]), torch.nn.functional.cross_entropy(x[1, 0], y[1, 0]))
distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_under_ddp_both_cures_weigh_the_labels_of_all_ranks_alike(tmp_path):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, rank, tmp_path / "store"], env=env)
        for rank in "01"
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_the_card_counts_the_byte_that_minus_100_wraps_to():
    card = runpy.run_path(str(Path(fix.__file__).with_name("repro_workaround.py")))
    logits = torch.zeros(2, 256, requires_grad=True)
    labels = torch.tensor([156, 7], dtype=torch.uint8)
    card["accumulate"](lambda x: x, [(logits, labels)])
    (right,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, labels.long()), logits)
    torch.testing.assert_close(logits.grad, right)
