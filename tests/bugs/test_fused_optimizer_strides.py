import copy
import pickle
import weakref

import pytest
import torch
from support import DEVICE

from bugbook.bugs.fused_optimizer_strides.fix import guard

OPTIONS = {"Adam": {"amsgrad": True}, "AdamW": {}, "SGD": {"momentum": 0.9}, "Adagrad": {}}
LAYOUTS = [
    lambda t: t.clone(),
    lambda t: t.clone(memory_format=torch.channels_last),
    lambda t: t.mT.contiguous().mT,
]


def random(*shape, device=DEVICE):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


@pytest.mark.parametrize("name", OPTIONS)
def test_it_resumes_into_each_layout_as_the_loop_does_in_float64(name):
    device = "cpu" if name == "Adagrad" else DEVICE  # older releases fuse it on the CPU alone
    start, *gradients = random(4, 4, 5, 3, 3, device=device)
    gradients[1] = torch.cat([gradients[1], start], -1)[..., :3]
    gradients[2] = gradients[2][:1].expand_as(start)

    def train(values, fused):
        saved = None
        for arrange, gradient in zip(LAYOUTS, gradients, strict=True):
            weight = torch.nn.Parameter(arrange(values))
            optimizer = getattr(torch.optim, name)([weight], lr=0.1, fused=fused, **OPTIONS[name])
            if fused:
                guard(optimizer)
            if saved:
                optimizer.load_state_dict(saved)
            weight.grad = gradient.to(values.dtype)
            optimizer.step()
            values, saved = weight.detach(), copy.deepcopy(optimizer.state_dict())
        return values, weight.grad, saved["state"]

    torch.testing.assert_close(
        train(start, True),
        train(start.double(), False),
        check_dtype=False,
        check_device=False,
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.mark.parametrize("by_name", [False, True])
def test_a_gradient_that_a_closure_sets(by_name):
    weight, gradient = torch.nn.Parameter(torch.zeros(3, 4, device=DEVICE)), random(4, 3).T
    optimizer = guard(torch.optim.SGD([weight], lr=1, fused=True))

    def closure():
        weight.grad = gradient
        return 7.0

    assert (optimizer.step(closure=closure) if by_name else optimizer.step(closure)) == 7.0
    torch.testing.assert_close(weight.detach(), -gradient)


@pytest.mark.parametrize(
    "duplicate", [guard, copy.copy, copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))]
)
def test_a_copy_is_guarded_too(duplicate):
    weight, gradient = torch.nn.Parameter(torch.zeros(3, 4, device=DEVICE)), random(4, 3).T
    optimizer = duplicate(duplicate(guard(torch.optim.SGD([weight], lr=1, fused=True))))
    (own,) = optimizer.param_groups[0]["params"]
    own.grad = gradient
    optimizer.step()
    torch.testing.assert_close(own.detach(), -gradient)
    assert own.grad is gradient
    reference = weakref.ref(optimizer)
    del optimizer
    assert reference() is None


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_that_a_later_hook_sets(compiled):
    weight, gradient = torch.nn.Parameter(torch.zeros(3, 4, device=DEVICE)), random(4, 3).T
    optimizer = guard(torch.optim.SGD([weight], lr=1, fused=True))
    optimizer.register_step_pre_hook(lambda *_: setattr(weight, "grad", gradient))
    torch.compile(optimizer.step, backend="eager", disable=not compiled)()
    torch.testing.assert_close(weight.detach(), -gradient)


def test_a_scaler_leaves_the_gradient_unscaled():
    weight, gradient = torch.nn.Parameter(torch.zeros(3, 4)), random(4, 3, device="cpu").T
    optimizer, scaler = guard(torch.optim.SGD([weight], 1, fused=True)), torch.GradScaler("cpu")
    weight.grad = scaler.scale(gradient)
    scaler.step(optimizer)
    torch.testing.assert_close((weight.detach(), weight.grad), (-gradient, gradient))


def test_it_copies_nothing_that_matches_and_skips_what_has_no_gradient():
    weight, unused = (torch.nn.Parameter(LAYOUTS[1](random(4, 5, 3, 3))) for _ in range(2))
    optimizer = guard(torch.optim.Adam([weight, unused], fused=True))
    weight.grad = gradient = torch.ones_like(weight)
    optimizer.step()
    moment = optimizer.state[weight]["exp_avg"]
    optimizer.step()
    assert weight.grad is gradient
    assert optimizer.state[weight]["exp_avg"] is moment
    assert unused not in optimizer.state


def test_bad_input_is_refused_before_anything_is_written():
    whole = random(4, 6)
    weight = torch.nn.Parameter(whole[:, :3])
    weight.grad = torch.ones_like(weight)
    with pytest.raises(ValueError, match="gaps"):
        guard(torch.optim.Adam([weight], fused=True)).step()
    assert torch.equal(whole, random(4, 6))
    guard(torch.optim.Adam([weight])).step()  # the loop follows any strides
    with pytest.raises(TypeError, match="optimizer"):
        guard(torch.optim.Adam)


def test_a_skipped_first_step_leaves_no_momentum():
    weight, scaler = torch.nn.Parameter(torch.ones(64)), torch.amp.GradScaler("cpu")
    optimizer = guard(torch.optim.SGD([weight], lr=0.1, momentum=0.9, fused=True))
    for slope in (torch.inf, 1.0):
        assert "momentum_buffer" not in optimizer.state[weight]
        optimizer.zero_grad()
        scaler.scale((weight * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(weight.detach(), torch.full((64,), 0.9))
