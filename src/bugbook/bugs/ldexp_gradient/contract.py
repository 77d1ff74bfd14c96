"""What an ldexp must do: have the gradient 2 to the exponent, whatever the exponent's sign."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    exponents = torch.tensor([-1, 0, 1, 31, 100], dtype=torch.int32, device=machine.device)
    x = torch.ones(5, dtype=torch.float64, device=machine.device, requires_grad=True)
    gradient = torch.autograd.grad(version.ldexp(x, exponents).sum(), x)[0].tolist()
    assert gradient == [2.0**e for e in exponents.tolist()], f"the gradient is {gradient}"

    column = torch.tensor([[-3], [2]], device=machine.device)
    assert torch.autograd.gradcheck(version.ldexp, (x, column))
    assert torch.autograd.gradgradcheck(version.ldexp, (x, column))
