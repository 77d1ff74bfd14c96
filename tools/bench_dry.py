"""Measure dry GPUs against the CPU: python -m tools.bench_dry [operators|resnet|startup]

docs/dry-gpus.md has the figures. `operators` also takes OpInfo names after it.
"""

import itertools
import os
import subprocess
import sys
import warnings
from collections import defaultdict
from contextlib import nullcontext
from functools import partial

from bugbook import drygpu
from tools.common import median_seconds, python

SAMPLES = 5
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")


def compare(op):
    """How the operator's values and gradients compare with the CPU's, and why if they differ."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    def outcome(sample, device):
        def moved(x):
            if isinstance(x, torch.Tensor) and x.is_cuda:
                return x if device == "cuda" else host_twin(x)
            named = isinstance(x, str | torch.device) and str(x).startswith("cuda")
            return device if named else x

        inputs = tree_map(moved, ([sample.input, *sample.args], sample.kwargs))
        outputs = tree_leaves(op(*inputs[0], **inputs[1]))
        wanted = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
        ends = [y for y in outputs if getattr(y, "requires_grad", False)]
        if wanted and ends:
            dense = [y.to_dense() if y.layout != torch.strided else y for y in ends]
            total = sum((y.abs() if y.is_complex() else y).sin().sum() for y in dense)
            outputs += torch.autograd.grad(total, wanted, allow_unused=True)
        return [y.detach().cpu() if isinstance(y, torch.Tensor) else y for y in outputs]

    def host_twin(x):
        twin = x.detach().cpu()
        if x.layout == torch.strided and x.numel():  # as_strided reads beyond the view
            whole = x.detach().new_empty(0).set_(x.untyped_storage()).cpu()
            twin = whole.as_strided(x.shape, x.stride(), x.storage_offset())
        return twin.requires_grad_(x.requires_grad)

    backward = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    endings = set()
    samples = op.sample_inputs("cuda", torch.float32, requires_grad=backward)
    for sample in itertools.islice(samples, SAMPLES):
        try:
            expected = outcome(sample, "cpu")
        except RuntimeError:  # the sample is for CUDA alone
            continue
        try:
            torch.cuda.manual_seed(42)
            got = outcome(sample, "cuda")
            if torch.cuda.default_generators[0].get_offset() or op.name.startswith(UNDEFINED):
                got, expected = ([getattr(y, "shape", y) for y in ys] for ys in (got, expected))
                endings.add("match in shape, being random or undefined")
            torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
            endings.add("match")
        except Exception as error:
            return "differ", f" ({type(error).__name__}: {' '.join(str(error).split())[:120]})"
    return max(endings, key=len, default="have no sample that the CPU runs"), ""


def operators(*names):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    ops = [
        op
        for op in op_db
        if all(op.supports_dtype(torch.float32, device) for device in ("cpu", "cuda"))
        and (op.name in names or not names)
    ]
    torch.testing._utils.freeze_rng_state = nullcontext  # it would hide that numbers were drawn
    groups = defaultdict(list)
    for op in ops:
        ending, why = compare(op)
        groups[ending].append(op.full_name + why)
    for ending, members in groups.items():
        print(f"{len(members)} {ending}" + ("" if ending == "match" else f": {'; '.join(members)}"))
    matched = sum(len(members) for ending, members in groups.items() if "match" in ending)
    compared = matched + len(groups["differ"])
    print(f"{matched} of {len(ops)} operators match: {matched / len(ops):.2%}.")
    print(f"That is {matched / compared:.2%} of the {compared} that have a result on the CPU.")


def resnet():
    import torch
    from torch import nn

    def unit(inputs, outputs, size, stride):
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.first = unit(inputs, outputs, 3, outputs // inputs)
            self.second = unit(outputs, outputs, 3, 1)
            self.skip = nn.Identity() if inputs == outputs else unit(inputs, outputs, 1, 2)

        def forward(self, x):
            return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()

    def trainer(device):
        torch.manual_seed(0)
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem = [unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
        blocks = itertools.starmap(Block, itertools.pairwise(widths))
        net = nn.Sequential(*stem, *blocks, *head).to(device)
        optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
        x, y = torch.randn(16, 3, 224, 224).to(device), torch.arange(16).to(device)

        def step():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(x), y)
            loss.backward()
            optimizer.step()
            return loss.item()

        return step

    steps = [trainer("cpu"), trainer("cuda")]
    torch.testing.assert_close(*([step(), step()] for step in steps), rtol=1e-3, atol=0)
    on_cpu, on_dry = median_seconds(steps, 7)
    print(
        f"A ResNet-18 step on 16 images: {on_cpu:.2f} s on the CPU, {on_dry:.2f} s on a dry GPU: "
        f"{on_dry / on_cpu:.2f} times."
    )


def startup():
    program = "import torch; (torch.ones(3, device='{}') * 2).sum().item()"
    plain = partial(python, "-c", program.format("cpu"))
    dry = ("-m", "bugbook", "dry", "--", sys.executable)
    on_dry = partial(python, *dry, "-c", program.format("cuda"))
    without, with_dry = median_seconds([plain, on_dry], 7)
    print(f"Start-up: {without:.2f} s, and {with_dry - without:.2f} s more.")


if __name__ == "__main__":
    if drygpu.active():
        {"operators": operators, "resnet": resnet}[sys.argv[1]](*sys.argv[2:])
    else:
        for part in [sys.argv[1:]] if sys.argv[1:] else [["operators"], ["resnet"], ["startup"]]:
            if part == ["startup"]:
                startup()
            else:
                command = [sys.executable, "-m", "tools.bench_dry", *part]
                subprocess.run(command, env=os.environ | drygpu.environment(1), check=True)
