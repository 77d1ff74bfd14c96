import pytest
import torch
from support import DEVICE
from torch.optim import SGD, AdamW, lr_scheduler

from bugbook.bugs.scheduler_recompiles.fix import compile_step


@pytest.fixture(autouse=True)
def _no_graphs_from_other_tests():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def one_cycle(optimizer):  # changes Adam's betas too
    return lr_scheduler.OneCycleLR(optimizer, [0.1, 0.3], total_steps=10).step


def by_hand(optimizer):
    return lambda: optimizer.param_groups[1].update(lr=optimizer.param_groups[1]["lr"] / 2)


def train(make_optimizer, schedule, make_step):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(5).to(DEVICE)) for _ in range(2)]
    optimizer = make_optimizer([{"params": [weight]} for weight in weights], lr=0.1)
    step = make_step(optimizer)
    advance = schedule(optimizer)
    for _ in range(5):
        for weight in weights:
            weight.grad = weight.detach() ** 3
        step()
        advance()
    groups = optimizer.state_dict()["param_groups"]
    return weights, [(group["lr"], group.get("betas")) for group in groups]


@pytest.mark.parametrize(("make_optimizer", "schedule"), [(AdamW, one_cycle), (SGD, by_hand)])
def test_one_graph_gives_the_eager_weights_and_leaves_floats(make_optimizer, schedule):
    graphs = []

    def counting(graph, inputs):
        graphs.append(torch._dynamo.lookup_backend("aot_eager")(graph, inputs))
        return graphs[-1]

    ours, numbers = train(make_optimizer, schedule, lambda o: compile_step(o, backend=counting))
    theirs, expected = train(make_optimizer, schedule, lambda o: lambda: o.step())
    torch.testing.assert_close(ours, theirs)
    assert repr(numbers) == repr(expected)
    assert len(graphs) == 1


def test_bad_input():
    with pytest.raises(TypeError, match="optimizer"):
        compile_step(torch.nn.Linear(1, 1))
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = AdamW([weight], lr=0.5, foreach=True)
    with pytest.raises(RuntimeError, match="lr as a Tensor"):
        compile_step(optimizer, backend="eager")()
    assert repr(optimizer.param_groups[0]["lr"]) == "0.5"
