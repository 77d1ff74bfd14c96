"""Adam and AdamW whose temporaries have a fixed size, however large the model is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.optimizer import _use_grad_for_differentiable

_OPTIONS = ("lr", "eps", "weight_decay", "amsgrad", "maximize")
_IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable")
_ONE_CLASS = issubclass(torch.optim.AdamW, torch.optim.Adam)  # in later releases


class _Piece(NamedTuple):
    """A parameter, or a slice of one, in the order of `adam`'s arguments."""

    tensors: list[Tensor]  # it, its gradient, and its two or three moments
    step: Tensor


class _Bounded(torch.optim.Optimizer):
    _init_group: Callable[..., bool]
    _old_adamw = False  # which has a function of its own

    def __init__(self, params: Any, *args: Any, max_bytes: int = 32 * 2**20, **kwargs: Any) -> None:
        if not max_bytes >= 16:  # the largest element
            raise ValueError(f"max_bytes must be at least 16, not {max_bytes}")
        self.max_bytes = max_bytes
        super().__init__(params, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "max_bytes": self.max_bytes}

    @_use_grad_for_differentiable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if hasattr(self, "_accelerator_graph_capture_health_check"):
            self._accelerator_graph_capture_health_check()
        else:
            self._cuda_graph_capture_health_check()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            lists: list[list[Tensor]] = [[], [], [], [], [], []]
            amsgrad = [group["amsgrad"]] if self._old_adamw else []
            has_complex = self._init_group(group, *lists[:2], *amsgrad, *lists[2:])
            options = {name: group[name] for name in _OPTIONS + _IMPLEMENTATION}
            if _ONE_CLASS:
                options["decoupled_weight_decay"] = group["decoupled_weight_decay"]
            update: Callable[..., None] = adamw if self._old_adamw else adam
            for batch in self._batches(group, lists):
                update(
                    *batch,
                    has_complex=has_complex,
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    grad_scale=getattr(self, "grad_scale", None),
                    found_inf=getattr(self, "found_inf", None),
                    **options,
                )
        return loss

    def _batches(self, group: dict[str, Any], lists: list[list[Tensor]]) -> Iterable[Any]:
        """The six lists that `adam` takes, once for each bucket."""
        if group["fused"]:  # it has no temporaries to bound
            return self._fused_batches(lists)
        # Autograd keeps the temporaries anyway, and a compiler plans its own.
        if group["differentiable"] or torch.compiler.is_compiling():
            return [lists]
        if sum(map(_size, lists[0])) <= self.max_bytes:
            return [lists]
        return map(_columns, _buckets(_pieces(lists), self.max_bytes))

    def _fused_batches(self, lists: list[list[Tensor]]) -> Iterator[Any]:
        """The fused CPU kernel ignores strides, so what it would get wrong is updated in copies."""
        if all(map(_fusable, zip(*filter(None, lists[:5]), strict=True))):
            yield lists
            return
        for whole in _pieces(lists):
            if _fusable(whole.tensors):
                yield _columns([whole])
                continue
            for tensors, step in _slices(whole, self.max_bytes):
                copies = [tensor.contiguous() for tensor in tensors]
                yield _columns([_Piece(copies, step)])
                for index, (tensor, updated) in enumerate(zip(tensors, copies, strict=True)):
                    # The kernel writes to the gradient only to unscale it.
                    if index != 1 or getattr(self, "grad_scale", None) is not None:
                        tensor.copy_(updated)


class Adam(_Bounded, torch.optim.Adam):
    """`torch.optim.Adam`, updating at most `max_bytes` of parameters at a time.

        optimizer = Adam(model.parameters(), lr=1e-3, max_bytes=32 * 2**20)

    Small parameters are gathered into buckets, and larger ones are sliced. With `foreach`, a step's
    temporaries are one bucket, or two with `maximize` or Adam's own `weight_decay`. Smaller buckets
    mean more kernel launches. A tensor subclass, such as a sharded one, is never sliced. With
    `fused`, with `differentiable` and under `torch.compile` there are no buckets.

    torch's own function does the arithmetic, and the groups and state are torch's. So schedulers
    work, and a state dict can be moved between the two classes.
    """


class AdamW(_Bounded, torch.optim.AdamW):
    """`torch.optim.AdamW`, bounded in the same way as `Adam`."""

    _old_adamw = not _ONE_CLASS


def _fusable(tensors: Sequence[Tensor]) -> bool:
    """Whether they share one layout without gaps. Other devices check that themselves."""
    if not tensors[0].is_cpu or all(map(Tensor.is_contiguous, tensors)):
        return True
    order = sorted(range(tensors[0].ndim), key=tensors[0].stride, reverse=True)
    return all(tensor.permute(order).is_contiguous() for tensor in tensors)


def _pieces(lists: list[list[Tensor]]) -> Iterator[_Piece]:
    return (_Piece(tensors, step) for *tensors, step in zip(*filter(None, lists), strict=True))


def _columns(bucket: list[_Piece]) -> list[list[Tensor]]:
    columns = [list(c) for c in zip(*(piece.tensors for piece in bucket), strict=True)]
    params, grads, averages, squares, maxima = [*columns, []][:5]
    return [params, grads, averages, squares, maxima, [piece.step for piece in bucket]]


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _slices(piece: _Piece, max_bytes: int) -> list[_Piece]:
    param = piece.tensors[0]
    if _size(param) <= max_bytes or type(param) not in (Tensor, torch.nn.Parameter):
        return [piece]
    # Along the outermost dim in memory, so that the slices stay dense enough for foreach's kernels.
    dim = max((d for d in range(param.ndim) if param.size(d) > 1), key=param.stride)
    length = max(1, int(max_bytes // (_size(param) // param.size(dim))))
    parts = zip(*(tensor.split(length, dim) for tensor in piece.tensors), strict=True)
    # `adam` adds 1 to each step that it is given, so only one slice may have the real one.
    pieces = [_Piece(list(p), piece.step.clone() if i else piece.step) for i, p in enumerate(parts)]
    return [smaller for part in pieces for smaller in _slices(part, max_bytes)]


def _buckets(pieces: Iterable[_Piece], max_bytes: int) -> Iterator[list[_Piece]]:
    bucket: list[_Piece] = []
    filled = 0
    for piece in (part for whole in pieces for part in _slices(whole, max_bytes)):
        size = _size(piece.tensors[0])
        if bucket and filled + size > max_bytes:
            yield bucket
            bucket, filled = [], 0
        bucket.append(piece)
        filled += size
    if bucket:
        yield bucket
