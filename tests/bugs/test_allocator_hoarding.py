import json

import pytest
import torch
from support import DEVICE

from bugbook.bugs.allocator_hoarding.fix import GrowingTensor
from bugbook.core import catalog
from bugbook.core.records import Repro
from bugbook.isolate import dry
from bugbook.isolate.runner import Runner
from bugbook.releases import history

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
    if obstacle := dry.obstacle():
        pytest.skip(obstacle)
    record = history.load(catalog.built_in().find("allocator_hoarding").folder)["repro_growth.py"]
    plotted = json.loads(record.results[-1].stdout)["doubling"]["reserved"]
    outcome = Runner(dry_gpus=1, values=False).run(Repro(ON_A_GPU))
    assert json.loads(outcome.stdout) == plotted


def test_bad_input_changes_nothing():
    cache, good = GrowingTensor(), torch.ones(1, 3, device=DEVICE)
    cache.append(good)
    for bad in (good[:, :1], good[0], good.double(), good.to("meta")):
        with pytest.raises(ValueError, match="like the first"):
            cache.append(bad)
    with pytest.raises(RuntimeError, match="gradients"):
        cache.append(good.clone().requires_grad_())
    with pytest.raises(IndexError):
        GrowingTensor(2).append(good)
    with pytest.raises(ValueError, match="capacity"):
        GrowingTensor(capacity=-1)
    assert cache.append(good).shape == (2, 3)
