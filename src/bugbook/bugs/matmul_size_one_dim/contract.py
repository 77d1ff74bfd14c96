"""What a product with a matrix must do: be right in any layout, and fold when that is free."""

import itertools
from types import ModuleType

import torch

from bugbook.measure.machine import Machine
from bugbook.measure.operators import products_in


def check(version: ModuleType, machine: Machine) -> None:
    weight = torch.randn(4, 3, dtype=torch.float64, device=machine.device)
    for shape in ((), (5,), (1, 5), (2, 5), (2, 1, 5), (0, 2)):
        for order in itertools.permutations(range(len(shape))):
            x = torch.randn(*shape, 4).to(weight).permute(*order, len(shape))
            torch.testing.assert_close(version.matmul(x, weight), x @ weight)

    x = torch.randn(1, 5, 4).to(weight).transpose(0, 1)
    (used,) = products_in(lambda: version.matmul(x, weight))
    assert used.name == "mm", f"the product used {used.name}"
