import copy
import io
import weakref

import pytest
import torch
import torch.distributed as dist
from support import needs_gpus
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from bugbook.bugs.ddp_cast_stops_sync.fix import guard_ddp
from bugbook.bugs.ddp_no_sync_drift import fix as no_sync_fix

X = torch.ones(2, 3)


@pytest.fixture(autouse=True, scope="module")
def _one_rank(tmp_path_factory):
    store = dist.FileStore(str(tmp_path_factory.mktemp("ranks") / "store"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def build():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight, model[1].bias.requires_grad = model[0].weight, False
    return model


def idle_rank(state, bucket):
    """Average with a second rank whose gradients are 0."""
    done = torch.futures.Future()
    done.set_result(bucket.buffer().div_(2))
    return done


def wrap(model=None, wrapper=DistributedDataParallel, **options):
    ddp = wrapper(model or build(), **options)
    ddp.register_comm_hook(None, idle_rank)
    return ddp


def averages(ddp):
    alone = copy.deepcopy(ddp.module)
    for model in (ddp, alone):
        model.zero_grad()
        model(X).sum().backward()
    pairs = zip(ddp.parameters(), alone.parameters(), strict=True)
    return all(torch.allclose(a.grad * 2, b.grad) for a, b in pairs if a.requires_grad)


def pickled(ddp):
    torch.save(ddp, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def by_hand(ddp):
    for dtype in (torch.float64, torch.float32):
        ddp.module[0].bias.data = ddp.module[0].bias.data.to(dtype)


HARMFUL = {
    "the wrapper": lambda ddp: ddp.double().float(),
    "the module": lambda ddp: ddp.module.half().float(),
    "one layer": lambda ddp: ddp.module[1].double().float(),
    "by hand": by_hand,
    "assigned": lambda ddp: ddp.module.load_state_dict(build().state_dict(), assign=True),
    "unfrozen": lambda ddp: ddp.requires_grad_(),
}
HARMLESS = {
    "no change": lambda ddp: ddp.to("cpu", torch.float32),
    "loaded": lambda ddp: ddp.module.load_state_dict(build().state_dict()),
    "new data": lambda ddp: [setattr(p, "data", p.data + 1) for p in ddp.parameters()],
    "frozen for a time": lambda ddp: ddp.module[0].requires_grad_(False).requires_grad_(),
    "a copy is cast": lambda ddp: copy.deepcopy(ddp.module).half(),
    "guarded again": guard_ddp,
}


@pytest.mark.parametrize("change", HARMFUL)
def test_it_raises_where_torch_does_not_average_and_wrapping_again_cures_that(change):
    plain, guarded = wrap(), guard_ddp(wrap())
    for ddp in (plain, guarded):
        assert averages(ddp)
        HARMFUL[change](ddp)
    assert not averages(plain)
    with pytest.raises(RuntimeError, match=r"would not average the gradient of [01]\."):
        guarded(X)
    assert averages(guard_ddp(wrap(guarded.module)))


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_is_let_through(change):
    HARMLESS[change](ddp := guard_ddp(wrap()))
    assert averages(ddp)


@pytest.mark.parametrize(
    "options",
    [
        {"static_graph": True},
        {"gradient_as_bucket_view": True},
        {"find_unused_parameters": True, "wrapper": no_sync_fix.DistributedDataParallel},
    ],
)
def test_each_kind_of_wrapper(options):
    ddp = guard_ddp(wrap(**options))
    assert [averages(ddp) for _ in range(3)] == [True] * 3
    with pytest.raises(RuntimeError, match="would not average"), ddp.double().float().no_sync():
        ddp(X)
    assert averages(guard_ddp(wrap(ddp.module, **options)))


def test_autocast_a_scaler_and_a_checkpoint_are_let_through():
    ddp, scaler = guard_ddp(wrap()), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
    for _ in range(2):
        with torch.autocast("cpu"):
            loss = checkpoint(ddp, X, use_reentrant=False).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert averages(ddp)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_cast_model_can_be_evaluated(mode):
    ddp = wrap()
    with mode():
        guard_ddp(ddp)
    ddp.double()
    with mode():
        assert ddp(X.double()).dtype == torch.float64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_has_a_guard_of_its_own(duplicate):
    ddp = guard_ddp(DistributedDataParallel(build()))
    duplicate(ddp)(X).sum().backward()
    with pytest.raises(RuntimeError, match="would not average"):
        duplicate(ddp).double().float()(X)
    ddp(X).sum().backward()
    assert list(ddp.state_dict()) == list(wrap().state_dict())


@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_model_is_checked_at_every_pass(inside):
    ddp = guard_ddp(wrap(torch.compile(build(), backend="eager") if inside else None))
    run = ddp if inside else torch.compile(ddp, backend="aot_eager")
    for _ in range(2):
        run(X).sum().backward()
    with pytest.raises(RuntimeError, match="would not average"):
        run.double().float()(X)


def test_a_parameter_that_ddp_ignores_may_be_cast():
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        model := build(), ["0.bias"]
    )
    by_hand(ddp := guard_ddp(wrap(model)))
    assert ddp(X).requires_grad


def test_the_wrapper_is_freed_as_soon_as_torchs():
    ours, theirs = weakref.ref(guard_ddp(wrap())), weakref.ref(wrap())
    assert (ours() is None) == (theirs() is None)


def test_it_refuses_to_start_too_late_or_without_ddp():
    with pytest.raises(RuntimeError, match="would not average"):
        guard_ddp(wrap().double())
    with pytest.raises(TypeError, match="not Sequential"):
        guard_ddp(build())


@needs_gpus()
def test_a_move_to_the_cpu_and_back():
    ddp = guard_ddp(DistributedDataParallel(build().cuda()))
    with pytest.raises(RuntimeError, match="would not average"):
        ddp.cpu().cuda()(X.cuda())


def test_the_module_may_be_wrapped_but_not_replaced():
    ddp = guard_ddp(DistributedDataParallel(build()))
    ddp.module = nn.Sequential(ddp.module)
    ddp(X).sum().backward()
    ddp.module = copy.deepcopy(ddp.module)
    with pytest.raises(RuntimeError, match="replaced"):
        ddp(X)
