import contextlib
import copy
import io
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import DEVICE
from torch import nn
from torch.utils.checkpoint import checkpoint

from bugbook import fixes
from bugbook.bugs.batch_norm_overflow import fix
from bugbook.bugs.batch_norm_overflow.fix import keep_statistics_finite

pytestmark = pytest.mark.filterwarnings("ignore:Undid an inf")


def from_the_card():
    script = Path(fix.__file__).with_name("repro_workaround.py").read_text()
    exec(script.partition("# --- The workaround")[2].partition("# ---")[0], names := {})
    return names["undo_overflow"]


each_cure = pytest.mark.parametrize("cure", [keep_statistics_finite, from_the_card()])


def new_model(**options):
    torch.manual_seed(0)
    first, second = (nn.BatchNorm1d(4, **options) for _ in range(2))
    return nn.Sequential(first, nn.Linear(4, 4), second, nn.Linear(4, 1)).to(DEVICE)


def batches(overflow):
    good = list(torch.randn(4, 8, 4, generator=torch.Generator().manual_seed(1)).to(DEVICE))
    bad = good[0] * 1000
    bad[0, 0] = torch.inf  # so the first layer's other channels are finite, and far too large
    return [*good[:2], bad, *good[2:]] if overflow else good


def train(model, block, overflow, call=lambda model, x: model(x), fused=False):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=fused)
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=4, backoff_factor=0.5)
    for x in batches(overflow):
        with block(model):
            loss = call(model, x).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return model.state_dict()


def in_float16(model, x):
    with fixes.autocast(DEVICE.type, torch.float16):
        return model(x)


def reloaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


# How to build the model, and the options of its training.
RUNS = {
    "plain": (new_model, {}),
    "cumulative average": (lambda: new_model(momentum=None), {}),
    "no weights": (lambda: new_model(affine=False), {}),
    "float64": (lambda: new_model().double(), {"call": lambda model, x: model(x.double())}),
    "fused": (new_model, {"fused": True}),
    "two passes": (new_model, {"call": lambda model, x: model(x) + model(-x)}),
    "checkpoint": (new_model, {"call": lambda m, x: checkpoint(m, x, use_reentrant=False)}),
    "pickled": (lambda: reloaded(new_model()), {}),
    "SyncBatchNorm": (lambda: nn.SyncBatchNorm.convert_sync_batchnorm(new_model()), {}),
    "compiled": (lambda: torch.compile(new_model(), backend="aot_eager"), {}),
}


@each_cure
@pytest.mark.parametrize("run", RUNS)
def test_the_model_is_that_of_a_run_without_the_batch(cure, run):
    build, options = RUNS[run]
    expected = train(build(), contextlib.nullcontext, False, **options)
    torch.testing.assert_close(train(build(), cure, True, **options), expected, rtol=0, atol=0)


@each_cure
def test_it_changes_nothing_in_a_healthy_float16_run(cure):
    ours, theirs = (
        train(new_model(), b, False, in_float16) for b in (cure, contextlib.nullcontext)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@each_cure
@pytest.mark.parametrize("broadcast", [True, False])
@pytest.mark.filterwarnings("ignore:`broadcast_buffers` is deprecated")
def test_it_serves_ddp(cure, broadcast):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        wrapped = fixes.DistributedDataParallel(new_model(), broadcast_buffers=broadcast)
        train(wrapped, cure, True)
    finally:
        dist.destroy_process_group()
    expected = train(new_model(), contextlib.nullcontext, False)
    torch.testing.assert_close(wrapped.module.state_dict(), expected)


@each_cure
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_block_that_raises_is_undone_too(cure, mode):
    model = new_model()
    before = copy.deepcopy(model.state_dict())
    with contextlib.suppress(FloatingPointError), mode(), cure(model):
        model(batches(True)[2])
        raise FloatingPointError
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@each_cure
def test_the_backward_pass_may_follow_the_block(cure):
    model = new_model()
    with cure(model):
        loss = model(batches(True)[2]).sum()
    loss.backward()
    assert model[0].running_var.tolist() == [1] * 4
    assert model[1].weight.grad.isnan().any(), "GradScaler must still see the overflow"


@each_cure
@pytest.mark.parametrize("layer", [nn.LayerNorm(4), nn.BatchNorm1d(4, track_running_stats=False)])
def test_other_buffers_are_left_alone(cure, layer):
    layer.register_buffer("mask", torch.zeros(1))
    with cure(layer):
        layer.mask.fill_(-torch.inf)
    assert layer.mask.isinf()


def test_it_warns_at_the_users_line():
    model = new_model()
    with pytest.warns(UserWarning, match="Undid") as caught, keep_statistics_finite(model):
        model(batches(True)[2])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_spoilt_checkpoint_raises_until_it_is_repaired():
    model = new_model()
    model.load_state_dict(train(new_model(), contextlib.nullcontext, True))
    with pytest.raises(RuntimeError, match="update_bn"):
        train(model, keep_statistics_finite, False)
    torch.optim.swa_utils.update_bn(batches(False), model)
    assert all(x.isfinite().all() for x in train(model, keep_statistics_finite, True).values())


def test_the_advice_repairs_an_instance_norm():
    layer, x = nn.InstanceNorm1d(4, track_running_stats=True), torch.randn(2, 4, 8)
    layer(x * torch.inf)
    torch.optim.swa_utils.update_bn([x], layer)
    with pytest.raises(RuntimeError, match="reset_running_stats"), keep_statistics_finite(layer):
        layer(x)
    layer.reset_running_stats()
    with keep_statistics_finite(layer):
        layer(x)
    assert layer.eval()(x).isfinite().all()


@each_cure
def test_a_layer_may_assign_its_statistics_anew(cure):
    layer = nn.BatchNorm1d(4)
    with cure(layer):
        layer.running_mean = 0.9 * layer.running_mean + torch.inf
    assert layer.running_mean.tolist() == [0] * 4


def test_a_long_count_does_not_overflow_beside_float16_statistics():
    layer = nn.BatchNorm1d(4).half()
    with keep_statistics_finite(layer):
        layer.num_batches_tracked.fill_(10**6)
    assert layer.num_batches_tracked == 10**6


def test_a_lazy_layer_raises_until_it_has_run():
    with (
        pytest.raises(ValueError, match="uninitialized"),
        keep_statistics_finite(nn.LazyBatchNorm1d()),
    ):
        pass


@each_cure
def test_the_block_may_be_inside_a_compiled_function(cure):
    @torch.compile(backend="aot_eager")
    def guarded(model, x):
        with cure(model):
            return model(x)

    expected = train(new_model(), contextlib.nullcontext, False)
    torch.testing.assert_close(train(new_model(), contextlib.nullcontext, True, guarded), expected)
