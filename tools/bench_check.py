"""Time `bugbook check`, for docs/checking.md: python -m tools.bench_check

This file is also the target that is checked.
"""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

import bugbook
from tools.common import python, timed

x, y, images = torch.randn(2, 3, 4), torch.randn(2, 3, 4), torch.randn(2, 3, 4, 5)


def swiglu(a, b):
    return functional.silu(a) * b


def blend(a, b):
    return a + 0.3 * (b - a)


EXAMPLES = [
    *(partial(f, x) for f in (functional.gelu, torch.tanh, nn.Linear(4, 5), nn.PReLU())),
    *(partial(f, x, y) for f in (swiglu, blend, torch.maximum, functional.mse_loss)),
    *(partial(f, x, 1) for f in (torch.softmax, torch.logsumexp, torch.cumsum, torch.amax)),
    partial(functional.normalize, x, dim=1),
    partial(torch.matmul, x, torch.randn(4, 5)),
    partial(torch.flip, x, (1,)),
    partial(torch.roll, x, 1, 1),
    partial(torch.cat, [x, y], 1),
    partial(nn.RMSNorm(4), x),
    partial(functional.avg_pool2d, images, 2),
    partial(nn.Conv2d(3, 2, 2), images),
]


def main():
    def command():
        return python("-m", "bugbook", "check", __file__, check=False).stdout

    def function():
        return repr(bugbook.check(torch.softmax, x, dim=1))

    calls = {"The command": command, "The first check": function, "The next": function}
    for what, call in calls.items():
        seconds, printed = timed(call)
        print(f"{what}: {seconds:.1f} s. {printed.splitlines()[0]}")


if __name__ == "__main__":
    main()
