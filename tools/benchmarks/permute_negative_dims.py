import torch

from bugbook.bugs.permute_negative_dims.fix import permute
from tools.benchmark import Benchmark

CASES = [
    Benchmark(
        f"permute with copy, {' x '.join(map(str, shape))} {str(dtype).removeprefix('torch.')}",
        target,
        shape,
        lambda x: permute(x, (*range(x.ndim - 2), -1, -2), copy=True),
        lambda x: x.mT.contiguous(),
        dtype,
        tiny_shape=(2, 4),
    )
    for shape in ((16384, 16384), (256, 256, 3136))
    for dtype, target in ((torch.float32, 3.3), (torch.bfloat16, 5.5))
]
