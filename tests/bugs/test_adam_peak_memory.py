import copy
import pickle

import pytest
import torch
from support import DEVICE

from bugbook.bugs.adam_peak_memory import fix
from bugbook.measure.memory import peak_bytes

OPTIONS = [
    {},
    {"foreach": False},
    {"fused": True},
    {"foreach": True, "amsgrad": True, "maximize": True, "weight_decay": 0.1},
]


def parameters(dtype=torch.float32):
    """Awkward ones: larger than a bucket, strided, scalar, empty, and without a gradient."""
    torch.manual_seed(0)
    shapes = [(3, 70), (), (0, 2), (5,), (2, 3, 4, 5), (9, 11), (4,)]
    made = [torch.randn(shape, dtype=dtype).to(DEVICE) for shape in shapes]
    made[4], made[5] = made[4].contiguous(memory_format=torch.channels_last), made[5].T
    return [torch.nn.Parameter(tensor) for tensor in made]


def train(optimizer, params, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        sum((param.abs() ** 3).sum() for param in params[:-1]).backward()
        optimizer.step()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_the_same_weights_and_state_under_a_scheduler(name, options):
    results = []
    for module, extra in ((torch.optim, {}), (fix, {"max_bytes": 128})):
        params = parameters()
        groups = [{"params": params[:3]}, {"params": params[3:], "eps": 1e-3}]
        optimizer = getattr(module, name)(groups, **options, **extra)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.2], total_steps=10)
        for _ in range(3):
            train(optimizer, params, 1)
            scheduler.step()
        results.append((params, *optimizer.state_dict().values()))
    (*ours, our_groups), (*theirs, their_groups) = results
    torch.testing.assert_close(ours, theirs)
    assert our_groups == their_groups


def test_complex_parameters():
    ours, theirs = parameters(torch.complex64), parameters(torch.complex64)
    train(fix.Adam(ours, 0.1, foreach=True, max_bytes=128), ours)
    train(torch.optim.Adam(theirs, 0.1, foreach=True), theirs)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("order", [(fix, torch.optim), (torch.optim, fix)])
def test_a_state_dict_moves_between_the_classes(order):
    params, expected = parameters(), parameters()
    first, second = order[0].AdamW(params, lr=0.1), order[1].AdamW(params)
    train(first, params)
    second.load_state_dict(first.state_dict())
    train(second, params)
    train(torch.optim.AdamW(expected, lr=0.1), expected, 6)
    torch.testing.assert_close(params, expected)


@pytest.mark.parametrize(("options", "buckets"), [({}, 1), (OPTIONS[-1], 2)])
@pytest.mark.parametrize("shapes", [[(1024,)] * 64, [(256, 1024)], [(2, 2**17)]], ids=len)
def test_the_temporaries_are_bounded(shapes, options, buckets):
    params = [torch.ones(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = fix.Adam(params, **{"foreach": True, **options}, max_bytes=2**14)
    optimizer.step()
    assert 2**14 <= peak_bytes(optimizer.step, DEVICE) <= (buckets + 0.1) * 2**14


def test_closures_hooks_and_copies():
    params, calls = parameters(), []
    torch.optim.Adam(params)  # which wraps the parent's step too
    optimizer = fix.AdamW(params, max_bytes=64)
    assert pickle.loads(pickle.dumps(optimizer)).max_bytes == 64
    assert copy.deepcopy(optimizer).max_bytes == 64
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    assert optimizer.step(torch.is_grad_enabled) is True
    assert calls == [1]


def test_a_differentiable_step_has_torchs_gradient():
    def gradient(kind, **options):
        grad = torch.linspace(1, 2, 16, dtype=torch.float64, requires_grad=True)
        param = torch.ones_like(grad, requires_grad=True).clone()
        param.grad = grad.clone()
        kind([param], lr=0.1, eps=1.0, differentiable=True, **options).step()
        return torch.autograd.grad(param.sum(), grad)

    torch.testing.assert_close(gradient(fix.Adam, max_bytes=16), gradient(torch.optim.Adam))


def test_a_compiled_step():
    ours, theirs = parameters()[3:], parameters()[3:]
    optimizer = fix.AdamW(params=ours, lr=0.1, max_bytes=64)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    train(optimizer, ours)
    train(torch.optim.AdamW(theirs, lr=0.1), theirs)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("gaps", [False, True])
def test_the_fused_cpu_kernel_is_not_given_strides_that_it_ignores(gaps):
    def stepped(kind, **options):
        whole, other = torch.ones(4, 6), torch.ones(3)
        params = [torch.nn.Parameter(whole[:, :3] if gaps else whole.T), torch.nn.Parameter(other)]
        optimizer, scaler = kind(params, lr=0.5, eps=1.0, **options), torch.GradScaler("cpu")
        for _ in range(2):
            for param in params:
                param.grad = scaler.scale(torch.arange(float(param.numel())).view(param.shape))
            scaler.step(optimizer)
            scaler.update()
        return whole, other, params[0].grad, optimizer.state_dict()["state"]

    torch.testing.assert_close(
        stepped(fix.Adam, fused=True, max_bytes=16), stepped(torch.optim.Adam)
    )


def test_bad_input():
    params = parameters()
    with pytest.raises(ValueError, match="max_bytes"):
        fix.Adam(params, max_bytes=0)
    with pytest.raises(ValueError, match="learning rate"):
        fix.AdamW(params, lr=-1)
    params[0].grad = torch.ones_like(params[0]).to_sparse()
    with pytest.raises(RuntimeError, match="sparse"):
        fix.Adam(params).step()
