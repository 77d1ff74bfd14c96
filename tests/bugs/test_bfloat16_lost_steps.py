import copy
import io
import pickle

import pytest
import torch
from support import DEVICE
from torch import distributed, nn

from bugbook import fixes
from bugbook.bugs.bfloat16_lost_steps.fix import MasterAdamW


def start(dtype=torch.bfloat16):
    torch.manual_seed(0)
    values = [torch.randn(2, 3, 4, 4), torch.ones(5), torch.tensor(1.0), torch.ones(0)]
    return [nn.Parameter(value.bfloat16().to(DEVICE, dtype)) for value in values]


def made(kind, params, **options):
    return kind([{"params": params[:1]}, {"params": params[1:], "lr": 1e-5}], **options)


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def run(optimizer, steps=range(5), step=None):
    for number in steps:
        for param in params_of(optimizer):
            # Eighths, which every dtype holds exactly.
            grad = (torch.arange(param.numel(), device=DEVICE) + number) % 7 / 8 - 0.25
            param.grad = grad.view(param.shape).to(param.dtype)
        (step or optimizer.step)()
    return optimizer


def assert_follows_float32(optimizer, steps=5, **options):
    exact = params_of(run(made(torch.optim.AdamW, start(torch.float32), **options), range(steps)))
    for param, expected in zip(params_of(optimizer), exact, strict=True):
        master = optimizer.state[param]["master"]
        torch.testing.assert_close(master, expected, rtol=1e-6, atol=1e-7)
        assert torch.equal(param, master.to(param.dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("option", ["foreach", "fused", "amsgrad", "maximize"])
def test_it_takes_float32s_steps(dtype, option):
    options = {option: True, "weight_decay": 0.1}
    assert_follows_float32(run(made(MasterAdamW, start(dtype), **options)), **options)


def through_a_file(optimizer):
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    file.seek(0)
    fresh = made(MasterAdamW, copy.deepcopy(params_of(optimizer)))
    fresh.load_state_dict(torch.load(file, weights_only=True))
    return fresh


@pytest.mark.filterwarnings("error:Optimizer.load_state_dict")  # that it casts the state
@pytest.mark.parametrize(
    "resumed", [through_a_file, copy.deepcopy, lambda ours: pickle.loads(pickle.dumps(ours))]
)
def test_a_resume_keeps_every_bit(resumed):
    first = run(made(MasterAdamW, start(), amsgrad=True))
    second = run(resumed(first), range(5, 10))
    states = (each.state_dict()["state"] for each in (run(first, range(5, 10)), second))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_hooks_of_a_load_are_obeyed_and_see_float32():
    saved = run(made(MasterAdamW, start())).state_dict()
    fresh, dtypes = made(MasterAdamW, params := start()), []
    fresh.register_load_state_dict_pre_hook(lambda _, given: saved)
    fresh.register_load_state_dict_post_hook(
        lambda ours: dtypes.append(ours.state[params[0]]["master"].dtype)
    )
    fresh.load_state_dict({})
    assert dtypes == [torch.float32]


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict")
@pytest.mark.parametrize("other", [torch.optim.AdamW, fixes.AdamW])
def test_a_run_can_move_to_another_adamw_and_back(other):
    optimizer = run(made(MasterAdamW, params := start()))
    for kind in (other, MasterAdamW):
        state, optimizer = optimizer.state_dict(), made(kind, params)
        optimizer.load_state_dict(state)
        run(optimizer)
    state = optimizer.state[params[0]]
    assert (state["step"], state["exp_avg_sq"].dtype) == (15, torch.float32)
    assert torch.equal(params[0], state["master"].bfloat16())


def test_a_write_between_steps_is_kept_and_spares_the_other_elements():
    optimizer = run(made(MasterAdamW, params := start()))
    before = optimizer.state[params[1]]["master"].clone()
    params[1].data[0], before[0] = 0, 0
    optimizer.param_groups[1]["lr"] = 0
    run(optimizer)
    assert torch.equal(optimizer.state[params[1]]["master"], before)
    assert params[1].tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("wrap", [lambda same: same, fixes.guard])
def test_a_fused_step_survives_a_change_of_layout(wrap):
    optimizer = run(wrap(made(MasterAdamW, params := start(), fused=True)), range(2))
    params[0].data = params[0].data.contiguous(memory_format=torch.channels_last)
    assert_follows_float32(run(optimizer, range(2, 5)))


def test_a_compiled_step_is_the_same():
    optimizer = MasterAdamW([start()[1]])
    run(optimizer, step=torch.compile(optimizer.step, backend="aot_eager"))
    states = (each.state_dict()["state"] for each in (optimizer, run(MasterAdamW([start()[1]]))))
    torch.testing.assert_close(*states, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_an_overflow_and_unscales_the_rest(fused):
    param = start()[1]
    optimizer = MasterAdamW([param], weight_decay=0, fused=fused)
    scaler = torch.amp.GradScaler(DEVICE.type)
    for slope in (torch.inf, 2.0):
        optimizer.zero_grad()
        scaler.scale(param.float().sum() * slope).backward()
        scaler.step(optimizer)
        scaler.update()
    assert param.grad.tolist() == [2] * 5
    assert optimizer.state[param]["master"].tolist() == pytest.approx([0.999] * 5)


def test_a_closure_a_scheduler_a_new_group_and_a_parameter_without_a_gradient():
    unused, param, *_ = start()
    optimizer = MasterAdamW([unused], weight_decay=0)
    optimizer.add_param_group({"params": [param]})
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)
    assert optimizer.step(lambda: param.sum().backward() or "loss") == "loss"
    assert len(optimizer.state) == 1
    assert optimizer.state[param]["master"].tolist() == pytest.approx([0.9995] * 5)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(NotImplementedError, match="differentiate"):
        run(made(MasterAdamW, start(), differentiable=True))
    with pytest.raises(ValueError, match="parameter groups"):
        MasterAdamW(start()).load_state_dict(run(made(MasterAdamW, start())).state_dict())
    with pytest.raises(NotImplementedError, match="tensor lr"):
        fixes.compile_step(MasterAdamW(start()))
    table = nn.Embedding(2, 2, sparse=True)
    table(torch.tensor([0])).sum().backward()
    with pytest.raises(RuntimeError, match="sparse"):
        MasterAdamW(table.parameters()).step()


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def test_ddp_goes_on_reducing_the_gradients(one_rank):
    model, reduced = nn.parallel.DistributedDataParallel(nn.Linear(2, 2).bfloat16()), []

    def reduce(_, bucket):
        reduced.append(bucket.index())
        (done := torch.futures.Future()).set_result(bucket.buffer())
        return done

    model.register_comm_hook(None, reduce)
    optimizer = MasterAdamW(model.parameters())
    for _ in range(3):
        model(torch.ones(2).bfloat16()).sum().backward()
        optimizer.step()
    assert len(reduced) == 3


def test_a_sharded_parameter_has_a_sharded_master(one_rank):
    from torch.distributed._tensor import Shard, distribute_tensor, init_device_mesh

    ones = distribute_tensor(torch.ones(4).bfloat16(), init_device_mesh("cpu", (1,)), [Shard(0)])
    optimizer = MasterAdamW([param := nn.Parameter(ones.clone())], weight_decay=0)
    param.grad = ones
    for _ in range(2):
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[param]["master"].to_local().tolist() == pytest.approx([0.998] * 4)


def test_no_compiler_is_given_the_rounding_to_drop():
    graphs = []
    torch.compiler.reset()
    optimizer = made(MasterAdamW, start())
    step = torch.compile(optimizer.step, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_follows_float32(run(optimizer, step=step))
    assert not any("where" in graph.code for graph in graphs)
