import copy
import io
import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
from support import DEVICE
from torch.optim import lr_scheduler as lrs

from bugbook import fixes
from bugbook.bugs.resume_order_rate import fix
from bugbook.bugs.resume_order_rate.fix import resume

SCHEDULES = {
    "sequential": lambda o: lrs.SequentialLR(
        o, [lrs.LinearLR(o, 0.01, total_iters=4), lrs.CosineAnnealingLR(o, 20)], [4]
    ),
    "chained": lambda o: lrs.ChainedScheduler([lrs.ConstantLR(o), lrs.ExponentialLR(o, 0.9)]),
    "cosine": lambda o: lrs.CosineAnnealingLR(o, 20),
    "restarts": lambda o: lrs.CosineAnnealingWarmRestarts(o, 3, 2),
    "lambda": lambda o: lrs.LambdaLR(o, lambda step: step / 20),
    "multiplicative": lambda o: lrs.MultiplicativeLR(o, lambda step: 0.9),
    "multistep": lambda o: lrs.MultiStepLR(o, [0, 4, 8]),
    "polynomial": lambda o: lrs.PolynomialLR(o, 20),
    "one cycle": lambda o: lrs.OneCycleLR(o, [0.1, 0.2], total_steps=20),
    "cyclic": lambda o: lrs.CyclicLR(o, 0.01, 0.1, step_size_up=3),
    "plateau": lambda o: lrs.ReduceLROnPlateau(o, patience=1),
}


def optimizer_of(kind=torch.optim.AdamW, lr=0.1, dtype=torch.float32):
    first, second = (torch.ones(2, dtype=dtype, device=DEVICE, requires_grad=True) for _ in "ab")
    return kind([{"params": [first]}, {"params": [second], "lr": 0.01}], lr=copy.copy(lr))


def run(optimizer, scheduler, steps, step=None):
    """The numbers of each step, momentum included, and then the optimizer's state."""
    used = []
    for _ in range(steps):
        for group in optimizer.param_groups:
            used.append((float(group["lr"]), group["betas"]))
            group["params"][0].grad = torch.ones_like(group["params"][0])
        (step or optimizer.step)()
        scheduler.step(*[1.0] if isinstance(scheduler, lrs.ReduceLROnPlateau) else [])
    return used, [state["exp_avg"].tolist() for state in optimizer.state.values()]


def stopped(schedule, steps, make=optimizer_of):
    """A file's two states, and what the run did next."""
    scheduler = schedule(optimizer := make())
    run(optimizer, scheduler, steps)
    torch.save([optimizer.state_dict(), scheduler.state_dict()], file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False), run(optimizer, scheduler, 8)


@pytest.fixture(scope="module")
def start():
    return runpy.run_path(str(Path(fix.__file__).with_name("repro_workaround.py")))["start"]


@pytest.mark.parametrize("steps", [0, 2, 4, 7])
@pytest.mark.parametrize("name", SCHEDULES)
def test_both_cures_go_on_exactly_as_the_run_did(name, steps, start):
    states, expected = stopped(SCHEDULES[name], steps)
    for loaded_first in (False, True):
        optimizer, given = optimizer_of(), copy.deepcopy(states[0])
        if loaded_first:
            optimizer.load_state_dict(given)
        scheduler = SCHEDULES[name](optimizer)
        resume(optimizer, scheduler, given, states[1])  # which is used three times
        assert run(optimizer, scheduler, 8) == expected
    saved = {"optimizer": states[0], "scheduler": states[1]}
    assert run(*start(optimizer_of, SCHEDULES[name], saved), 8) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizer_of(partial(torch.optim.AdamW, foreach=False), torch.tensor(0.1)),
        partial(optimizer_of, fixes.AdamW),
        partial(optimizer_of, fixes.MasterAdamW, dtype=torch.bfloat16),
        lambda: fixes.guard(optimizer_of(partial(torch.optim.AdamW, fused=True))),
    ],
)
def test_with_a_tensor_rate_and_the_other_fixes(make):
    states, expected = stopped(SCHEDULES["sequential"], 6, make)
    scheduler = SCHEDULES["sequential"](optimizer := make())
    resume(optimizer, scheduler, *states)
    assert run(optimizer, scheduler, 8) == expected


@pytest.mark.slow
def test_a_step_that_was_compiled_earlier_uses_the_restored_rate():
    states, (expected, _) = stopped(SCHEDULES["sequential"], 6)
    scheduler = SCHEDULES["sequential"](optimizer := optimizer_of())
    step = fixes.compile_step(optimizer, backend="eager")
    run(optimizer, scheduler, 1, step)
    resume(optimizer, scheduler, *states)
    group = optimizer.param_groups[0]
    before = group["params"][0].detach().clone()
    step()
    moved = expected[0][0] * (1 + group["weight_decay"] * before)
    torch.testing.assert_close(before - group["params"][0], moved)


def test_pieces_that_do_not_belong_together_are_refused_before_any_load():
    states, _ = stopped(SCHEDULES["cosine"], 3)
    scheduler = SCHEDULES["cosine"](optimizer := optimizer_of())
    with pytest.raises(ValueError, match="another optimizer"):
        resume(optimizer_of(), scheduler, *states)
    for wrong in (states[::-1], ({}, states[1]), (states[0], states[0])):
        with pytest.raises(ValueError, match="and then the scheduler's"):
            resume(optimizer, scheduler, *wrong)
    assert (scheduler.last_epoch, optimizer.state) == (0, {})


class WarmUp(lrs.LRScheduler):
    """A wrapper whose state dict holds its inner scheduler, and so a copy of the optimizer."""

    def __init__(self, optimizer):
        self.after = lrs.CosineAnnealingLR(optimizer, 20)
        super().__init__(optimizer)

    def get_lr(self):
        return [rate * (self.last_epoch + 1) / 4 for rate in self.base_lrs]

    def step(self):
        (super() if self.last_epoch < 3 else self.after).step()


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize("steps", [1, 6])
def test_a_scheduler_inside_a_wrapper_drives_the_new_optimizer(steps):
    states, expected = stopped(WarmUp, steps)
    scheduler = WarmUp(optimizer := optimizer_of())
    resume(optimizer, scheduler, *states)
    assert run(optimizer, scheduler, 8) == expected
