"""Time each public fix against torch, for docs/fixes.md: python -m tools.bench_fixes

No input triggers a bug, so torch's result is right too.
"""

import compileall
import io
import statistics
from functools import partial

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn, randn
from torch.utils.benchmark import Timer

from bugbook import fixes
from bugbook.catalog import discovery
from bugbook.core import host, markup
from bugbook.measure import units
from tools.common import median_seconds, python

TARGET = 1.25
IMPORT = """
import time, numpy, torch
began = time.perf_counter()
import bugbook.fixes
print(time.perf_counter() - began)
"""


def calls(theirs, ours, *args, **kwargs):
    return [partial(function, *args, **kwargs) for function in (theirs, ours)]


def training(pair):
    def both_passes(forward):
        result = forward()
        while not torch.is_tensor(result):
            result = result[0]
        result.sum().backward()

    return [partial(both_passes, forward) for forward in pair]


def optimizer(kind, **options):
    weights = [randn(512, 512, requires_grad=True) for _ in range(48)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return kind(weights, **options)


def inside(block, model, x):
    with block():
        return model(x)


def cases():
    x, leaf = randn(32, 128, 256), partial(randn, requires_grad=True)
    mlp = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256))

    def blocks(theirs, ours, *args):
        return training(partial(inside, partial(b, *args), mlp, x) for b in (theirs, ours))

    yield "AdamW", [optimizer(kind).step for kind in (torch.optim.AdamW, fixes.AdamW)]
    yield "autocast", blocks(torch.autocast, fixes.autocast, "cpu")
    for width in (3, 256):
        yield f"cdist, {width} columns", calls(torch.cdist, fixes.cdist, *randn(2, 1024, width))
    recomputing = torch.utils.checkpoint.checkpoint, fixes.checkpoint
    yield "checkpoint", training(calls(*recomputing, mlp, x, use_reentrant=False))
    yield "compile", calls(*(f(mlp, backend="eager") for f in (torch.compile, fixes.compile)), x)
    steps = torch.compile(optimizer(torch.optim.AdamW).step, backend="aot_eager")
    ours = fixes.compile_step(optimizer(torch.optim.AdamW), backend="aot_eager")
    yield "compile_step", [steps, ours]
    loaders = [
        k(list(x), 4, num_workers=2) for k in (torch.utils.data.DataLoader, fixes.DataLoader)
    ]
    yield "DataLoader", [partial(list, loader) for loader in loaders]
    torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
    kinds = nn.parallel.DistributedDataParallel, fixes.DistributedDataParallel
    replicas = [kind(nn.Linear(256, 256), find_unused_parameters=True) for kind in kinds]
    yield "DistributedDataParallel", training(calls(*replicas, x))
    yield "folding_matmul", calls(torch.matmul, fixes.folding_matmul, x, randn(256, 256))
    for layout in (torch.contiguous_format, torch.channels_last):
        image = randn(8, 64, 64, 64).to(memory_format=layout).requires_grad_()
        yield f"group_norm, {layout}", training(calls(F.group_norm, fixes.group_norm, image, 8))
    fused = [optimizer(torch.optim.AdamW, fused=True) for _ in range(2)]
    yield "guard", [fused[0].step, fixes.guard(fused[1]).step]
    norms = F.instance_norm, fixes.instance_norm
    yield "instance_norm", training(calls(*norms, leaf(8, 64, 64, 64)))
    yield "ldexp", training(calls(torch.ldexp, fixes.ldexp, leaf(2**20), torch.randint(8, [2**20])))
    yield "lerp", calls(torch.lerp, fixes.lerp, x, x, 0.5)
    yield "MasterAdamW", [optimizer(kind).step for kind in (torch.optim.AdamW, fixes.MasterAdamW)]
    yield "matmul", calls(torch.matmul, fixes.matmul, x, x.mT)
    yield "mean", calls(torch.mean, fixes.mean, x)
    kinds, padding = (nn.MultiheadAttention, fixes.MultiheadAttention), torch.rand(32, 128) < 0.1
    modules = [kind(256, 4, batch_first=True) for kind in kinds]
    yield "MultiheadAttention", training(calls(*modules, x, x, x, padding))
    losses = F.multi_margin_loss, fixes.multi_margin_loss
    yield "multi_margin_loss", training(calls(*losses, leaf(256, 1000), torch.randint(1000, [256])))
    samples = [(f"images/{i}.jpg", i) for i in range(1000)]
    lists = samples, fixes.PackedList(samples)
    yield "PackedList, one read", [partial(one.__getitem__, 500) for one in lists]
    rnn, packed = nn.LSTM(256, 256), nn.utils.rnn.pack_sequence(x[:, :20].unbind())
    yield "run_packed", training(calls(rnn, partial(fixes.run_packed, rnn), packed))
    state = nn.Transformer(256, batch_first=True).state_dict()
    yield "save", [lambda save=save: save(state, io.BytesIO()) for save in (torch.save, fixes.save)]
    yield "save_on_cpu", blocks(torch.autograd.graph.save_on_cpu, fixes.save_on_cpu)
    attention = F.scaled_dot_product_attention, fixes.scaled_dot_product_attention
    yield "scaled_dot_product_attention", training(calls(*attention, *leaf(3, 8, 4, 256, 64)))
    logits, labels = leaf(1024, 1000), torch.randint(1000, [1024])
    split = lambda x, y: fixes.split_cross_entropy([y], group="local")[0](x)  # noqa: E731
    yield "split_cross_entropy", training(calls(F.cross_entropy, split, logits, labels))
    kinds = torch.utils.data.DistributedSampler, fixes.StrictDistributedSampler
    yield (
        "StrictDistributedSampler",
        [lambda kind=kind: list(kind(range(2**16), 8, 0)) for kind in kinds],
    )
    yield "tensor, of numbers", calls(torch.tensor, fixes.tensor, list(range(1000)))
    kinds = nn.TransformerEncoderLayer, fixes.TransformerEncoderLayer
    layers = [kind(256, 4, 1024, batch_first=True).eval().requires_grad_(False) for kind in kinds]
    yield "TransformerEncoderLayer, eval", calls(*layers, x)
    yield (
        "trunc_normal_",
        calls(nn.init.trunc_normal_, fixes.trunc_normal_, randn(512, 512), std=0.02),
    )


def seconds_per_call(call):
    return Timer("call()", globals={"call": call}).blocked_autorange(min_run_time=0.15).median


def main():
    compileall.compile_dir(discovery.PACKAGE, quiet=1)  # as an installer does
    imports = [float(python("-c", IMPORT).stdout) for _ in range(5)]
    print(f"On {host.processor_name()}, one thread, torch {torch.__version__}. Evidence: real.")
    print(f"The import adds {units.duration(statistics.median(imports))}.\n")
    rows = []
    for name, pair in cases():
        theirs, ours = median_seconds(pair, 5, seconds_per_call)
        verdict = "met" if ours <= TARGET * theirs else "MISSED"
        rows.append((name, *map(units.duration, (theirs, ours)), f"{ours / theirs:.2f}", verdict))
    print(markup.table(["Fix", "torch", "Ours", "Ratio", f"Within {TARGET}"], rows))


if __name__ == "__main__":
    main()
