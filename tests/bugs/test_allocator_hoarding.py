import copy
import json
import pickle
from functools import partial

import pytest
import torch
from support import DEVICE
from torch.autograd import forward_ad

from bugbook import drygpu
from bugbook.bugs.allocator_hoarding.fix import GrowingTensor
from bugbook.catalog import discovery
from bugbook.catalog.records import Repro
from bugbook.releases import history
from bugbook.verdict.runner import Runner

ON_A_GPU = """
import torch
from bugbook.bugs.allocator_hoarding.fix import GrowingTensor
new, cache = torch.empty(1, 2**21, dtype=torch.uint8, device="cuda"), GrowingTensor()
print([(cache.append(new), torch.cuda.memory_reserved() // 2**20)[1] for _ in range(32)])
"""


@pytest.mark.parametrize("capacity", [0, 3, 100])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.bool])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_every_result_is_what_cat_gives_and_stays_so(dim, dtype, capacity):
    torch.manual_seed(0)
    parts = [torch.randint(3, (n, 2, 3)).to(DEVICE, dtype) for n in (0, 1, 1, 9, 0, 2, 1)]
    parts = [part.movedim(0, dim) for part in parts]
    cache = GrowingTensor(dim, capacity=capacity)
    results = [cache.append(part) for part in parts]
    for count, result in enumerate(results, 1):
        torch.testing.assert_close(result, torch.cat(parts[:count], dim), rtol=0, atol=0)
    assert len(cache) == 14


def test_it_can_append_its_own_contents():
    cache = GrowingTensor(capacity=4)
    so_far = cache.append(torch.arange(2, device=DEVICE))
    assert cache.append(cache.append(so_far)).tolist() == [0, 1] * 4


def test_a_known_capacity_is_allocated_once():
    cache = GrowingTensor(capacity=9)
    results = [cache.append(torch.ones(1, device=DEVICE)) for _ in range(9)]
    assert len({result.data_ptr() for result in results}) == 1


def test_it_reserves_what_the_notebook_plots_for_it():
    if obstacle := drygpu.obstacle():
        pytest.skip(obstacle)
    record = history.load(discovery.built_in().find("allocator_hoarding").folder)["repro_growth.py"]
    plotted = json.loads(record.results[-1].stdout)["doubling"]["reserved"]
    outcome = Runner(dry_gpus=1, values=False).run(Repro(ON_A_GPU))
    assert json.loads(outcome.stdout) == plotted


def test_bad_input_changes_nothing():
    cache, good = GrowingTensor(), torch.ones(1, 3, device=DEVICE)
    cache.append(good)
    for bad in (good[:, :1], good[0], good.double(), good.to("meta")):
        with pytest.raises(ValueError, match="like the first"):
            cache.append(bad)
    with pytest.raises(IndexError):
        GrowingTensor(2).append(good)
    with pytest.raises(ValueError, match="capacity"):
        GrowingTensor(capacity=-1)
    assert cache.append(good).shape == (2, 3)


class Cat:
    def __init__(self, dim=0, capacity=0):
        self.dim, self.parts = dim, []

    def append(self, new):
        self.parts.append(new)
        return torch.cat(self.parts, self.dim)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # 2.4's, for any pickled tensor
@pytest.mark.parametrize(
    "fork", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("length", [0, 3])
def test_a_copy_grows_on_its_own(fork, length):
    beam = GrowingTensor(capacity=1000)
    for i in range(length):
        beam.append(torch.tensor([i]))
    assert len(pickle.dumps(beam)) < 1000
    other = fork(beam)
    a, b = beam.append(torch.tensor([10])), other.append(torch.tensor([20]))
    assert (a.tolist(), b.tolist()) == ([*range(length), 10], [*range(length), 20])


def loss(kind, weight, learned):
    cache, data = kind(1, capacity=8), torch.arange(3.0).view(3, 1)
    parts = [data * weight if i in learned else data + i for i in range(4)]
    return sum((cache.append(part) * weight).sin().sum() for part in parts)


def dual(function):
    def derivative(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent

    return derivative


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("learned", [(), (1,), (0, 1, 2, 3)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: torch.autograd.functional.jacobian(f, x),
        lambda f: lambda x: torch.autograd.functional.hessian(f, x),
        torch.func.grad,
        torch.func.jacfwd,
        torch.func.vmap,
        dual,
    ],
)
def test_derivatives_are_those_of_cat(transform, learned):
    weight = torch.tensor([[0.5], [1.0], [2.0]])
    ours, theirs = (transform(partial(loss, k, learned=learned)) for k in (GrowingTensor, Cat))
    torch.testing.assert_close(ours(weight), theirs(weight))


def test_it_can_leave_inference_mode():
    cache, one = GrowingTensor(capacity=4), torch.ones(1)
    with torch.inference_mode():
        cache.append(one)
    assert cache.append(one * 2).tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("grad", [False, True])
def test_it_compiles(grad):
    torch.compiler.reset()
    step = torch.compile(lambda cache, new: cache.append(new) * 2, backend="aot_eager")
    cache, parts = GrowingTensor(1, capacity=4), torch.arange(10.0).view(2, 5).split(1, 1)
    with torch.set_grad_enabled(grad):
        for count, part in enumerate(parts, 1):
            assert step(cache, part).equal(torch.cat(parts[:count], 1) * 2)
