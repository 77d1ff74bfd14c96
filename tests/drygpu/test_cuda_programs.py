"""Unedited CUDA programs give the CPU's results. This holds on real GPUs and on dry ones."""

import copy
import io
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
from support import MACHINE, needs_gpus
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from bugbook.measure.memory import without_values

pytestmark = needs_gpus()
OLD_CARD = bool(MACHINE.gpus) and torch.cuda.get_device_capability(MACHINE.device) < (8, 0)
needs_ampere = pytest.mark.skipif(OLD_CARD, reason="needs compute capability 8.0")


@pytest.fixture(autouse=True)
def _seeded_and_without_tf32():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def results(function, inputs, device, dtype=None):
    """The outputs, and the gradients of every input and parameter."""
    inputs = [x.detach().to(device, dtype).requires_grad_() for x in inputs]
    wanted = list(inputs)
    if isinstance(function, nn.Module):
        function = copy.deepcopy(function).to(device, dtype)
        wanted += function.parameters()
    outputs = tree_leaves(function(*inputs))
    gradients = torch.autograd.grad(sum(y.float().sin().sum() for y in outputs), wanted)
    buffers = function.buffers() if isinstance(function, nn.Module) else ()
    return [y.detach().cpu().float() for y in (*outputs, *gradients, *buffers)]


def assert_as_on_cpu(function, *shapes, dtype=None, tolerance=1e-3):
    inputs = [torch.randn(shape).to(dtype).float() for shape in shapes]
    expected, got = results(function, inputs, "cpu"), results(function, inputs, "cuda", dtype)
    assert_close(got, expected, rtol=tolerance, atol=tolerance)


MODULES = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv1d(6, 8, 3), nn.BatchNorm1d(8), nn.ReLU(True), nn.Conv1d(8, 8, 3, groups=8)
    ),
    "frozen batch norm": lambda: nn.BatchNorm1d(6).eval(),
    "norms": lambda: nn.Sequential(nn.LayerNorm(8), nn.GroupNorm(2, 6), nn.RMSNorm(8)),
    "LSTM": lambda: nn.LSTM(8, 5, 2, bidirectional=True),
    "GRU": lambda: nn.GRU(8, 5, 2, batch_first=True),
    "GRU without bias": lambda: nn.GRU(8, 5, bias=False),
    "RNN": lambda: nn.RNN(8, 5),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-3), (torch.float16, 0.1)], ids=str)
def test_modules(name, dtype, tolerance):
    assert_as_on_cpu(MODULES[name](), (3, 6, 8), dtype=dtype, tolerance=tolerance)


def test_a_convolution_keeps_channels_last():
    x = torch.randn(2, 4, 6, 6, device="cuda").contiguous(memory_format=torch.channels_last)
    net = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)).cuda()
    assert net(x).is_contiguous(memory_format=torch.channels_last)


def test_numbers_are_operands_that_do_not_widen_a_tensor():
    x = torch.tensor(3, dtype=torch.int8, device="cuda")
    assert [(y.dtype, y.item()) for y in (x * 2, 1 - x, x / 2, x.half() + 0.5)] == [
        (torch.int8, 6),
        (torch.int8, -2),
        (torch.float32, 1.5),
        (torch.float16, 3.5),
    ]
    assert_as_on_cpu(lambda a: torch.where(a > 0, a**2, 0.5).matrix_exp(), (3, 3))


def test_writes_through_views_and_out():
    def program(device):
        x = torch.arange(12.0, device=device).view(3, 4)
        x[:, 1] *= 2
        x.T[2].zero_()
        x[x > 9] = -1
        x[0, :1].expand(5).fill_(7)
        torch.addmm(x, x, x.T @ x, out=x)
        return torch.cumsum(x, 1, out=x.new_empty(0)).tolist()

    assert program("cuda") == program("cpu")


@pytest.mark.parametrize(
    ("backend", "dtype", "keys", "options"),
    [
        (SDPBackend.FLASH_ATTENTION, torch.float16, (2, 4, 9, 8), {"is_causal": True}),
        (SDPBackend.FLASH_ATTENTION, torch.bfloat16, (2, 2, 5, 8), {"enable_gqa": True}),
        (SDPBackend.CUDNN_ATTENTION, torch.float16, (2, 4, 9, 8), {"is_causal": True}),
        (SDPBackend.EFFICIENT_ATTENTION, None, (2, 4, 5, 8), {"is_causal": True, "scale": 0.5}),
    ],
    ids=["flash", "flash with groups", "cuDNN", "efficient"],
)
def test_fused_attention(backend, dtype, keys, options):
    if backend != SDPBackend.EFFICIENT_ATTENTION and OLD_CARD:
        pytest.skip("needs compute capability 8.0")

    def attend(q, k, v):
        with sdpa_kernel(backend if q.is_cuda else SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, **options)

    assert_as_on_cpu(
        attend, (2, 4, 9, 8), keys, keys, dtype=dtype, tolerance=0.1 if dtype else 1e-3
    )


def test_attention_with_a_learnt_mask():
    assert_as_on_cpu(F.scaled_dot_product_attention, *[(2, 4, 9, 8)] * 3, (2, 1, 9, 9))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_attention_stores_no_matrix_of_scores_and_drops_the_same_in_both_passes(dtype):
    q, v = (torch.rand(1, 1, 1024, 8, device="cuda", dtype=dtype) for _ in "qv")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = F.scaled_dot_product_attention(q, q, v.requires_grad_(), dropout_p=0.5)
    assert torch.cuda.max_memory_allocated() - before < 1024**2
    upstream = torch.eye(1024, 8, device="cuda", dtype=dtype).expand_as(out)
    (gradient,) = torch.autograd.grad(out, v, upstream)
    # The output is linear in v, so this holds only if backward has forward's mask.
    assert_close((gradient * v).sum(2), (out * upstream).sum(2), rtol=3e-3, atol=0)


@needs_ampere
def test_cudnns_attention_needs_no_values_for_its_peak():
    q = torch.rand(1, 2, 64, 8, device="cuda", dtype=torch.float16, requires_grad=True)
    with without_values(), sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        F.scaled_dot_product_attention(q, q, q, dropout_p=0.5).sum().backward()
    assert (q.grad.shape, q.grad.dtype) == (q.shape, q.dtype)


def test_the_encoders_fast_path_with_padding():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 4, 8)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    with torch.inference_mode():
        expected = encoder(x, src_key_padding_mask=padding)
    encoder.cuda()
    with torch.inference_mode():
        got = encoder(x.cuda(), src_key_padding_mask=padding.cuda())
    assert_close(got.cpu(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_tensors(layout):
    def program(a, b):
        sparse = a.relu().to_sparse(layout=layout)
        return [sparse @ b, (sparse * 2 + sparse).to_dense(), b.clone().add_(sparse)]

    a, b = torch.randn(2, 4, 4)
    assert_close([y.cpu() for y in program(a.cuda(), b.cuda())], program(a, b))


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {"fused": True}),
        (torch.optim.SGD, {"fused": True, "momentum": 0.9}),
        (torch.optim.Adam, {"foreach": True}),
        (torch.optim.SparseAdam, {}),
    ],
)
def test_optimizers(optimizer, options):
    def trained(net):
        step = optimizer(net.parameters(), lr=0.1, **options)
        for _ in range(3):
            step.zero_grad()
            net(torch.tensor([1, 3, 1], device=net.weight.device)).square().sum().backward()
            step.step()
        return net.weight.detach().cpu()

    net = nn.Embedding(5, 4, sparse=optimizer is torch.optim.SparseAdam)
    assert_close(trained(copy.deepcopy(net).cuda()), trained(net))


def test_the_scaler_skips_a_step_that_overflows():
    net, scaler = nn.Linear(4, 4).cuda(), torch.amp.GradScaler(init_scale=2.0**16)
    optimizer, moved = torch.optim.SGD(net.parameters(), 0.1), []
    for _ in range(2):
        before = net.bias.tolist()
        with torch.autocast("cuda", torch.float16):
            loss = net(torch.ones(1, 4, device="cuda")).sum()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(net.bias.tolist() != before)
    assert (moved, scaler.get_scale()) == ([False, True], 2.0**15)


def test_generators_have_a_state_of_their_own():
    def draw(generator=None):
        return torch.rand(5, device="cuda", generator=generator).tolist()

    host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    assert first != second
    assert draw(torch.Generator("cuda").manual_seed(0)) == first
    assert draw(torch.Generator("cuda").manual_seed(1)) != first
    torch.cuda.set_rng_state(state)
    assert [draw(), draw()] == [first, second]
    assert torch.equal(torch.get_rng_state(), host_state)


def test_a_checkpoint_repeats_its_dropout():
    x = torch.ones(100, device="cuda", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert set(y.tolist()) == {0, 2}


def test_a_loader_with_workers_pinned_memory_and_a_stream():
    stream, total = torch.cuda.Stream(), torch.zeros((), device="cuda")
    stream.wait_stream(torch.cuda.current_stream())
    for batch in torch.utils.data.DataLoader(range(10), 4, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        with torch.cuda.stream(stream):
            total += batch.to("cuda", non_blocking=True).sum()
    stream.record_event().synchronize()
    assert total.item() == 45


def test_a_checkpoint_file_goes_back_to_its_device():
    file = io.BytesIO()
    torch.save(torch.arange(4, device="cuda") * 2, file)
    file.seek(0)
    assert str(torch.load(file)) == "tensor([0, 2, 4, 6], device='cuda:0')"


def test_an_operator_with_one_implementation_that_launches_for_itself():
    x, exponents = torch.ones(2, device="cuda"), torch.tensor([-1, 3], device="cuda")
    assert torch.ldexp(x, exponents).tolist() == [0.5, 8]


def test_a_histogram_of_integers():
    assert torch.tensor([0, 3, 3], device="cuda").histc(4, 0, 3).tolist() == [1, 0, 0, 2]


@needs_gpus(2)
def test_data_parallel():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)
    parallel = nn.DataParallel(copy.deepcopy(net).cuda(), [0, 1])
    parallel(x).square().sum().backward()
    net(x).square().sum().backward()
    assert_close(parallel.module.weight.grad.cpu(), net.weight.grad, rtol=1e-3, atol=1e-3)


@needs_gpus(2)
def test_ddp_over_gloo_in_child_processes(tmp_path):
    script = f"""
        import copy, os, torch, torch.distributed as dist
        from torch import nn

        def train(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
            torch.manual_seed(0)
            net = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3), nn.Linear(3, 2))
            x = torch.randn(8, 4)
            synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(net))
            ddp = nn.parallel.DistributedDataParallel(synced.to(rank), [rank])
            ddp(x.chunk(2)[rank]).sin().mean().backward()
            net(x).sin().mean().backward()
            ours, theirs = ([*(p.grad for p in m.parameters()), *m.buffers()] for m in (ddp, net))
            torch.testing.assert_close(ours, theirs, check_device=False, rtol=1e-3, atol=1e-4)
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    (tmp_path / "ddp.py").write_text(textwrap.dedent(script))
    subprocess.run([sys.executable, tmp_path / "ddp.py"], check=True, timeout=200)


@needs_ampere
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-3), (torch.bfloat16, 0.1)], ids=str)
def test_inductor(dtype, tolerance):
    def block(x, weight):
        y = F.gelu(F.layer_norm(x @ weight, (40,)))
        torch._dynamo.graph_break()
        return y.softmax(-1), y.amax(0).tanh()

    def either(x, weight):
        return (torch.compile(block) if x.is_cuda else block)(x, weight)

    assert_as_on_cpu(either, (6, 5), (5, 40), dtype=dtype, tolerance=tolerance)


@needs_ampere
def test_inductor_has_values_in_memory_that_had_none():
    compiled, x = torch.compile(lambda x: x.exp() + 1), torch.zeros(8, device="cuda")
    compiled(x)
    with without_values():
        freed = [x + 1 for _ in range(64)]
    del freed
    assert compiled(x).tolist() == [2] * 8


@needs_ampere
def test_an_autotuned_triton_kernel_in_bfloat16():
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (4, 8)], key=["count"])
    @triton.jit
    def squares(out, x, count, BLOCK: tl.constexpr):
        index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(x + index, index < count)
        tl.store(out + index, value * value - 2, index < count)

    x = torch.arange(10, device="cuda", dtype=torch.bfloat16)
    out = torch.empty_like(x)
    squares[lambda meta: (triton.cdiv(10, meta["BLOCK"]),)](out, x, 10)
    assert out.tolist() == [i * i - 2 for i in range(10)]
