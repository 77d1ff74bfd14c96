"""Adam and AdamW whose temporaries have a fixed size, however large the model is."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

_OPTIONS = ("lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize")
_IMPLEMENTATION = ("foreach", "fused", "capturable")


class _Piece(NamedTuple):
    """A parameter, or a slice of one, in the order of `adam`'s arguments."""

    tensors: list[Tensor]  # it, its gradient, and its two or three moments
    step: Tensor


class Adam(torch.optim.Adam):
    """`torch.optim.Adam`, updating at most `max_bytes` of parameters at a time.

        optimizer = Adam(model.parameters(), lr=1e-3, max_bytes=32 * 2**20)

    Small parameters are gathered into buckets, and larger ones are sliced. With `foreach`, a step's
    temporaries are one bucket, or two with `maximize` or Adam's own `weight_decay`. Smaller buckets
    mean more kernel launches.

    torch's own function does the arithmetic, and the groups and state are torch's. So schedulers
    work, and a state dict can be moved between the two classes. It is meant for plain tensors in
    eager mode: not for sharded ones, nor for `differentiable=True`.
    """

    def __init__(self, *args: Any, max_bytes: int = 32 * 2**20, **kwargs: Any) -> None:
        if not max_bytes >= 16:  # the largest element
            raise ValueError(f"max_bytes must be at least 16, not {max_bytes}")
        self.max_bytes = max_bytes
        super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "max_bytes": self.max_bytes}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if any(group["differentiable"] for group in self.param_groups):
            raise ValueError("differentiable=True is not supported: use torch.optim's own class")
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            lists: list[list[Tensor]] = [[] for _ in range(6)]
            has_complex = self._init_group(group, *lists)
            whole = (
                _Piece(tensors, step) for *tensors, step in zip(*filter(None, lists), strict=True)
            )
            for bucket in _buckets(whole, self.max_bytes):
                columns = [list(c) for c in zip(*(piece.tensors for piece in bucket), strict=True)]
                params, grads, averages, squares, maxima = [*columns, []][:5]
                adam(
                    params,
                    grads,
                    averages,
                    squares,
                    maxima,
                    [piece.step for piece in bucket],
                    has_complex=has_complex,
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    grad_scale=getattr(self, "grad_scale", None),
                    found_inf=getattr(self, "found_inf", None),
                    **{name: group[name] for name in _OPTIONS + _IMPLEMENTATION},
                )
        return loss


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW`, bounded in the same way as `Adam`."""


def _slices(piece: _Piece, max_bytes: int) -> list[_Piece]:
    param = piece.tensors[0]
    if param.nbytes <= max_bytes:
        return [piece]
    # Along the outermost dim in memory, so that the slices stay dense enough for foreach's kernels.
    dim = max((d for d in range(param.ndim) if param.size(d) > 1), key=param.stride)
    length = max(1, int(max_bytes // (param.nbytes // param.size(dim))))
    parts = zip(*(tensor.split(length, dim) for tensor in piece.tensors), strict=True)
    # `adam` adds 1 to each step that it is given, so only one slice may have the real one.
    pieces = [_Piece(list(p), piece.step.clone() if i else piece.step) for i, p in enumerate(parts)]
    return [smaller for part in pieces for smaller in _slices(part, max_bytes)]


def _buckets(pieces: Iterable[_Piece], max_bytes: int) -> Iterator[list[_Piece]]:
    bucket: list[_Piece] = []
    filled = 0
    for piece in (part for whole in pieces for part in _slices(whole, max_bytes)):
        if filled + piece.tensors[0].nbytes > max_bytes:
            yield bucket
            bucket, filled = [], 0
        bucket.append(piece)
        filled += piece.tensors[0].nbytes
    if bucket:
        yield bucket
