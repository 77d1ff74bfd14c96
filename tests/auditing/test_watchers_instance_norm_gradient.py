"""The watcher of a norm that reads its gradient in the wrong layout."""

import linecache

import pytest
import torch
from torch import nn

import bugbook
from bugbook import fixes

CHANNELS_LAST = torch.channels_last


@pytest.fixture(autouse=True)
def _time_to_confirm_every_call(monkeypatch):
    monkeypatch.setattr("bugbook.auditing.hits._ONE_LINE", (60, 1))
    monkeypatch.setattr("bugbook.auditing.hits._ALL_LINES", (60, 1))


def backward(norm, x, grad):
    y = norm(x)
    return torch.autograd.grad(y, [t for t in (x, *norm.parameters()) if t.requires_grad], grad)


def audited(run, *args, **options):
    with bugbook.audit() as audit:
        result = run(*args, **options)
    assert "failed" not in str(audit.not_watched.get("instance_norm_gradient"))
    return result, audit.hits


def train(norm=nn.InstanceNorm2d, after=nn.GELU, batch=1, layout=CHANNELS_LAST, amp=False):
    torch.manual_seed(0)
    first, last = (nn.Conv2d(4, 4, 3).to(memory_format=layout) for _ in range(2))
    for x in torch.randn(3, batch, 4, 12, 12):
        with torch.autocast("cpu", enabled=amp):
            normalized = norm(4)(first(x))
            loss = last(after()(normalized)).square().mean()
        loss.backward()
    return first.weight.grad


@pytest.mark.parametrize("amp", [False, True])
def test_training_gives_one_hit_at_the_norm_and_is_unchanged(amp):
    grad, (hit,) = audited(train, amp=amp)
    assert (hit.bug, hit.file, hit.calls) == ("instance_norm_gradient", __file__, 3)
    assert linecache.getline(hit.file, hit.line).strip().startswith("normalized =")
    assert "input is off by" in hit.seen
    assert hit.notebook.endswith("instance_norm_gradient.ipynb")
    assert grad.equal(train(amp=amp))


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"batch": 2},
        {"after": nn.ReLU},
        {"layout": torch.contiguous_format},
        {"norm": nn.BatchNorm2d},
        {"norm": fixes.InstanceNorm2d},
    ],
)
def test_near_misses_are_silent(options, amp):
    assert audited(train, amp=amp, **options)[1] == []


def test_a_first_layer_is_judged_by_its_weight():
    torch.manual_seed(0)
    x, grad = torch.randn(1, 4, 6, 6), torch.randn(1, 4, 6, 6).to(memory_format=CHANNELS_LAST)
    (hit,) = audited(backward, nn.InstanceNorm2d(4, affine=True), x, grad)[1]
    assert "weight is off by" in hit.seen


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("permuted", ["input", "gradient"])
def test_a_batch_norm_is_a_hit_only_with_the_misleading_stride(training, permuted):
    torch.manual_seed(0)
    norm, plain = nn.BatchNorm2d(3).train(training), torch.randn(8, 3, 5, 1)
    points = torch.randn(8, 5, 3)
    for layout, count in ((points.mT[..., None], 1), (points[:, :, None].movedim(-1, 1), 0)):
        x, grad = (layout, plain) if permuted == "input" else (plain, layout)
        assert len(audited(backward, norm, x.detach().requires_grad_(), grad)[1]) == count


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_gradient_that_is_the_same_in_any_order_is_silent(dtype):
    x = torch.randn(1, 4, 6, 6, dtype=dtype, requires_grad=True)
    grad = torch.full_like(x, 0.1, memory_format=CHANNELS_LAST)
    assert audited(backward, nn.InstanceNorm2d(4), x, grad)[1] == []
