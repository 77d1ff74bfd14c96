"""matmul with torch's mistake: a broadcast dim joins the batch, so its operand is repeated."""

from torch import Tensor

from bugbook.bugs.matmul_broadcast_memory.fix import Role, product


def role(left_size: int, right_size: int) -> Role:
    """What a batch dim with these two sizes becomes in the one call to `bmm`."""
    return "batch"


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product with broadcasting, like `torch.matmul`."""
    return product(a, b, role)
