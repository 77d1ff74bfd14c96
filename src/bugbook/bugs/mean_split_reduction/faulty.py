"""The mean with 2019's mistake: every piece divides by N."""

from torch import Tensor

from bugbook.bugs.mean_split_reduction.pieces import Piece
from bugbook.bugs.mean_split_reduction.reduction import Dims, in_pieces
from bugbook.kernels.layout import INT32_MAX


def finish(total: Tensor, count: int, piece: Piece) -> Tensor:
    """What a piece writes to the output."""
    return total / count


def split_mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, limit: int = INT32_MAX
) -> Tensor:
    return in_pieces(x, dim, keepdim, limit, finish)
