"""A matmul that broadcasts without copying an operand once per batch entry."""

from torch import Tensor

from bugbook.bugs.matmul_broadcast_memory.product import Role, product


def role(left_size: int, right_size: int) -> Role:
    """What a batch dim with these two sizes becomes in the one call to `bmm`."""
    if left_size != right_size:
        return "rows" if right_size == 1 else "columns"
    return "batch"


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product with broadcasting, like `torch.matmul`."""
    return product(a, b, role)
