"""A mean that is right however large its input is."""

from torch import Tensor

from bugbook.bugs.mean_split_reduction.pieces import Piece
from bugbook.bugs.mean_split_reduction.reduction import Dims, in_kernel, in_pieces
from bugbook.ops import route
from bugbook.ops.layout import INT32_MAX


def finish(total: Tensor, count: int, piece: Piece) -> Tensor:
    """What a piece writes to the output."""
    return total / count if piece.final else total


def split_mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, limit: int = INT32_MAX
) -> Tensor:
    return in_pieces(x, dim, keepdim, limit, finish)


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The mean over `dim`, or over everything, like `torch.mean`."""
    if isinstance(x, Tensor) and route.kernel_serves(x.device, route.FLOATS, x):
        return in_kernel(x, dim, keepdim)
    return split_mean(x, dim, keepdim)
