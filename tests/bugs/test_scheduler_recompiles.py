import pytest
import torch
from support import DEVICE
from torch.optim import LBFGS, SGD, AdamW, NAdam, lr_scheduler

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


def in_a_hook(optimizer):
    optimizer.register_step_post_hook(lambda *_: by_hand(optimizer)())
    return lambda: None


@pytest.mark.filterwarnings("error:.*optimizer.step")
@pytest.mark.parametrize(
    ("make_optimizer", "schedule"),
    [(AdamW, one_cycle), (NAdam, one_cycle), (SGD, by_hand), (SGD, in_a_hook)],
)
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


def test_hooks_and_a_closure_run_once_and_see_floats():
    weight, seen = torch.nn.Parameter(torch.zeros(1)), []
    optimizer = SGD([weight], lr=0.5)
    lr_scheduler.StepLR(optimizer, 1)  # which wraps the step

    def note(*_):
        seen.append(optimizer.param_groups[0]["lr"])
        weight.grad = torch.ones(1)

    optimizer.register_step_pre_hook(note)
    optimizer.register_step_post_hook(note)
    assert compile_step(optimizer, backend="eager")(closure=lambda: note() or 7) == 7
    assert (repr(seen), weight.item()) == ("[0.5, 0.5, 0.5]", -0.5)


def test_the_cache_that_keeps_stale_floats_is_off():
    weight, caches = torch.nn.Parameter(torch.zeros(1)), []
    weight.grad = torch.ones(1)

    def backend(graph, inputs):
        caches.append(getattr(torch._functorch.config, "enable_autograd_cache", False))
        return graph

    compile_step(SGD([weight]), backend=backend)()
    assert caches == [False]


def test_a_step_that_it_cannot_vouch_for_is_refused():
    class Decaying(SGD):
        def step(self):
            self.param_groups[0]["lr"] /= 2

    weights = [torch.nn.Parameter(torch.ones(2))]
    patched = SGD(weights)
    patched.step = lambda: None
    for optimizer in (Decaying(weights), patched, LBFGS(weights)):
        with pytest.raises(NotImplementedError, match=type(optimizer).__name__):
            compile_step(optimizer)


def test_bad_input():
    with pytest.raises(TypeError, match="optimizer"):
        compile_step(torch.nn.Linear(1, 1))
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = AdamW([weight], lr=0.5, foreach=True)
    with pytest.raises(RuntimeError, match="lr as a Tensor"):
        compile_step(optimizer, backend="eager")()
    assert repr(optimizer.param_groups[0]["lr"]) == "0.5"


def test_sgd_with_momentum_and_two_groups():
    torch.compiler.reset()
    weights = [torch.nn.Parameter(torch.ones(3)) for _ in range(2)]
    optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights], lr=0.1, momentum=0.5)
    step = compile_step(optimizer, backend="aot_eager")
    sum(weights).sum().backward()
    for _ in range(2):
        step()
    torch.testing.assert_close(torch.cat(weights).detach(), torch.full((6,), 0.75))
