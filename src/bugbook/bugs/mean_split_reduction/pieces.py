"""The rule by which CUDA reductions are cut into pieces that 32-bit offsets can reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from bugbook.kernels.layout import INT32_MAX, last_offset


@dataclass(frozen=True)
class Piece:
    source: Tensor  # a view of the input
    target: Tensor  # the view of the output that it reduces into
    accumulate: bool = False  # an earlier piece has left a partial sum in `target`
    final: bool = True  # no later piece will add to `target`


def fits(x: Tensor, limit: int = INT32_MAX) -> bool:
    """The limit is on the byte offsets as well as on the count."""
    last_byte = last_offset(x.shape, x.stride()) * x.itemsize
    return x.numel() <= 1 or (x.numel() <= limit and last_byte < limit)


def split(piece: Piece, reduced: Sequence[int], limit: int = INT32_MAX) -> Iterator[Piece]:
    x = piece.source
    if fits(x, limit):
        yield piece
        return
    dim = max(range(x.ndim), key=lambda d: ((x.shape[d] - 1) * x.stride()[d], x.shape[d]))
    middle = [x.size(dim) // 2]
    first, second = (replace(piece, source=half) for half in x.tensor_split(middle, dim))
    if dim in reduced:  # both halves land in the same output
        first, second = replace(first, final=False), replace(second, accumulate=True)
    else:
        low, high = piece.target.tensor_split(middle, dim)
        first, second = replace(first, target=low), replace(second, target=high)
    yield from split(first, reduced, limit)
    yield from split(second, reduced, limit)
