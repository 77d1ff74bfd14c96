import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
import torch._functorch.config
from torch import nn

from bugbook import fixes
from bugbook.bugs.compiled_backward_autocast.fix import AmpBackend

HAS_SETTING = hasattr(torch._functorch.config, "backward_pass_autocast")


class Product(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad @ weight.T, x.T @ grad


class Model(nn.Module):
    def __init__(self, between=lambda model, x: x):
        super().__init__()
        self.body, self.head, self.between = nn.Linear(8, 8), nn.Linear(8, 8), between

    def protected(self, x):
        with torch.autocast("cpu", enabled=False):
            return self.head(x.float())

    def forward(self, x):
        return self.protected(self.between(self, self.body(x)))


def broken(model, x):
    torch._dynamo.graph_break()
    return x


BETWEEN = {
    "nothing": lambda model, x: x,
    "a graph break": broken,
    "tied weights": lambda model, x: model.protected(x),
    "a checkpoint": lambda model, x: fixes.checkpoint(model.protected, x),
    "a custom function": lambda model, x: Product.apply(x, torch.eye(8)),
}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(params=["fix", "workaround"])
def backend(request):
    if request.param == "fix":
        yield AmpBackend("aot_eager")
    elif not HAS_SETTING:
        pytest.skip("the setting came in torch 2.9")
    else:
        with torch._functorch.config.patch(backward_pass_autocast="off"):
            yield "aot_eager"


def both_passes(model, rows=5, half=torch.bfloat16, scale=1, autocast=torch.autocast):
    x = torch.linspace(-1, 2, 8 * rows).view(rows, 8)
    model.zero_grad()
    with autocast("cpu", half) if half else nullcontext():
        y = model(x)
        assert torch.is_autocast_enabled("cpu") == bool(half)
    (scale * y.square().sum()).backward()
    return [y, *(p.grad for p in model.parameters())]


@pytest.mark.parametrize("between", BETWEEN)
def test_it_gives_eagers_values_and_gradients(backend, between):
    model = Model(BETWEEN[between])
    compiled = torch.compile(model, backend=backend)
    torch.testing.assert_close(both_passes(compiled), both_passes(model))


def test_one_model_serves_other_sizes_dtypes_and_modes(backend):
    model = Model()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for options in ({"rows": 0}, {"rows": 3}, {"half": None}, {"autocast": fixes.autocast}):
        torch.testing.assert_close(both_passes(compiled, **options), both_passes(model, **options))
    with torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(compiled(torch.ones(2, 8)), model(torch.ones(2, 8)))


def test_a_scaled_loss_does_not_overflow_in_the_block(backend):
    model = Model()
    model.body.requires_grad_(False)
    compiled = torch.compile(model, backend=backend)
    ours, eager = (both_passes(m, half=torch.float16, scale=2**20) for m in (compiled, model))
    torch.testing.assert_close(ours, eager)


def test_it_works_in_ddp(backend, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = Model()
        replica = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
        ours = both_passes(torch.compile(replica, backend=backend))
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(ours, both_passes(model))


@pytest.mark.parametrize("compiler", [torch.compile, fixes.compile])
def test_it_neither_takes_nor_changes_the_code_of_a_plain_compile(compiler):
    model = Model()
    plain = both_passes(compiler(model, backend="aot_eager"))
    ours = both_passes(compiler(model, backend=AmpBackend("aot_eager")))
    torch.testing.assert_close(ours, both_passes(model))
    torch.compiler.reset()
    torch.testing.assert_close(both_passes(compiler(model, backend="aot_eager")), plain)


def test_compiles_with_one_backend_share_a_graph_and_pass_options_on():
    seen = []

    def counting(graph, inputs, options):
        seen.append(options)
        return graph

    model, first = Model(), AmpBackend(counting)
    second = AmpBackend(counting) if HAS_SETTING else first  # torch 2.4 tells equal ones apart
    for backend in (first, second):
        compiled = torch.compile(model, backend=backend, options={"a": 1})
        torch.testing.assert_close(both_passes(compiled), both_passes(model))
    assert seen == [{"a": 1}]
    assert pickle.loads(pickle.dumps(copy.deepcopy(AmpBackend()))) == AmpBackend()


@pytest.mark.slow
def test_inductor_does_not_take_the_rounded_code_from_its_caches():
    def router(x, weight):
        with torch.autocast("cpu", enabled=False):
            return x @ weight

    x, weight = torch.randn(16, 8), torch.randn(8, 8, requires_grad=True)
    for backend in ("inductor", AmpBackend()):
        torch.compiler.reset()
        with torch.autocast("cpu"):
            y = torch.compile(router, backend=backend)(x, weight)
        (gradient,) = torch.autograd.grad(y, weight, x)
    torch.testing.assert_close(gradient, x.T @ x)
