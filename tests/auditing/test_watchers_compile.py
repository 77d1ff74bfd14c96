"""The watchers of torch.compile's graphs and of its cache."""

import sys

import pytest
import torch
import torch.nn.functional as F

import bugbook
from bugbook import fixes

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _nothing_compiled(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # the bug spoils a cache
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def hits(audit, bug):
    assert audit.not_watched.get(bug, []) == []
    return [(hit.file, hit.line) for hit in audit.hits if hit.bug == bug]


def train(factor, compile_step, steps=8):
    weight = torch.nn.Parameter(torch.ones(8))
    weight.grad = torch.ones(8)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    step = compile_step(optimizer, backend="aot_eager")
    for _ in range(steps):
        step()
        scheduler.step()
    return sys._getframe().f_lineno - 2


def plainly(optimizer, backend):
    return torch.compile(optimizer.step, backend=backend)


def test_a_decay_that_starts_late_is_found_at_the_step():
    with bugbook.audit() as audit:
        line = train(lambda step: 0.9 ** max(step - 40, 0), plainly, steps=45)
    assert hits(audit, "scheduler_recompiles") == [(__file__, line)]


def test_a_few_milestones_and_the_fix_are_silent():
    with bugbook.audit() as audit:
        train(lambda step: 0.1 ** (step // 2), plainly)
        train(lambda step: 0.9**step, fixes.compile_step)
    assert hits(audit, "scheduler_recompiles") == []


def test_recompiling_for_another_number_is_silent():
    compiled = torch.compile(lambda x, lr: x * lr, backend="eager", dynamic=False)
    with bugbook.audit() as audit:
        for lr in range(6):
            compiled(torch.ones(2), lr)
    assert hits(audit, "scheduler_recompiles") == []


def huber(x, scale):
    return F.huber_loss(x, torch.zeros_like(x), delta=scale / 2) / scale


needs_lite = pytest.mark.skipif(torch.__version__ < "2.10", reason="other modes need a compiler")


@needs_lite
def test_a_float_that_goes_stale_late_in_training_is_found_at_the_call():
    compiled, x = torch.compile(huber, mode="lite"), torch.tensor([10.0], requires_grad=True)
    is_stale = False
    with bugbook.audit() as audit:
        for scale in [8.0] * 20 + [4.0] * 20 + [2.0]:
            loss, line = compiled(x, scale), sys._getframe().f_lineno
            loss.backward()
            is_stale |= not torch.allclose(loss, huber(x, scale))
    assert hits(audit, "compile_stale_float") == [(__file__, line)] * is_stale


@needs_lite
@pytest.mark.parametrize(
    ("function", "scales"),
    [
        (huber, (8.0, 8.0)),
        (lambda x, s: x * s, (2.0, 3.0)),
        (lambda x, s: x * s if s / 2 == 1.5 else x * s, (3.0, 5.0)),  # noqa: RUF034
    ],
    ids=["the same value", "arithmetic alone", "a guard outside the graph"],
)
def test_right_code_from_the_cache_is_silent(function, scales):
    counts = torch._dynamo.utils.counters["aot_autograd"]
    x, before = torch.tensor([10.0]), counts["autograd_cache_hit"]
    with bugbook.audit() as audit:
        for scale in scales:
            torch.compiler.reset()
            got = torch.compile(function, dynamic=True, mode="lite")(x, scale)
            assert torch.equal(got, function(x, scale))
    assert counts["autograd_cache_hit"] > before
    assert hits(audit, "compile_stale_float") == []


@needs_lite
def test_code_that_was_cached_before_the_audit_is_said_to_be_unwatched():
    compiled, x = torch.compile(huber, dynamic=True, mode="lite"), torch.tensor([10.0])
    compiled(x, 8.0)
    torch.compiler.reset()
    with bugbook.audit() as audit:
        compiled(x, 8.0)
    assert "TORCHINDUCTOR_CACHE_DIR" in audit.not_watched["compile_stale_float"][0]
