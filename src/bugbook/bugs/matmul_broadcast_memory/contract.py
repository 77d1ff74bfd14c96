"""What a matmul must do: broadcast as torch does, in memory near its operands' and result's."""

import itertools
from types import ModuleType

import torch

from bugbook.measure.machine import Machine
from bugbook.measure.memory import peak_bytes


def check(version: ModuleType, machine: Machine) -> None:
    batches = [(), (3,), (1,), (2, 1), (2, 3), (0, 1, 1)]
    lefts = [(4,), *((*batch, 5, 4) for batch in batches)]
    rights = [(4,), *((*batch, 4, 2) for batch in batches)]
    for shapes in itertools.product(lefts, rights):
        a, b = (torch.randn(shape, dtype=torch.float64, device=machine.device) for shape in shapes)
        torch.testing.assert_close(version.matmul(a, b), a @ b)

    a, b = torch.ones(64, 4, 1, 32), torch.ones(4, 32, 32)
    ratio = peak_bytes(lambda: version.matmul(a, b), a.device) / (2 * a.nbytes + b.nbytes)
    assert ratio < 2, f"the peak is {ratio:.0f} times the operands and the result together"
