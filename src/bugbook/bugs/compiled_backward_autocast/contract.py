"""The repro, with the fix as its backend."""

from types import ModuleType

import torch

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    kind = machine.device.type

    def router(tokens: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, enabled=False):
            return tokens @ weight

    tokens = torch.randn(64, 32, device=machine.device)
    weight = torch.randn(32, 4, device=machine.device, requires_grad=True)
    compiled = torch.compile(router, backend=version.AmpBackend("aot_eager"))
    with torch.autocast(kind, torch.bfloat16):
        losses = [function(tokens, weight).square().sum() for function in (compiled, router)]
    ours, eager = (torch.autograd.grad(loss, weight)[0] for loss in losses)
    error = (ours - eager).norm() / eager.norm()
    assert error < 1e-5, f"the compiled gradient is off by {error:.1%}"
