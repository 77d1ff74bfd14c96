"""What a compiled step must do: follow the scheduler, from one graph."""

from types import ModuleType
from typing import Any

import torch
from torch._dynamo.backends.registry import lookup_backend

from bugbook.measure.machine import Machine


def check(version: ModuleType, machine: Machine) -> None:
    torch.compiler.reset()
    weight = torch.nn.Parameter(torch.zeros(4, device=machine.device))
    weight.grad = torch.ones_like(weight)
    # SGD, which recompiles for a float rate even on the releases where AdamW does not.
    optimizer = torch.optim.SGD([weight], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    graphs = []

    def counter(graph: Any, inputs: Any) -> Any:
        # Counted afterwards, since the backend may make Dynamo start a graph again.
        graphs.append(lookup_backend("aot_eager")(graph, inputs))
        return graphs[-1]

    step = version.compile_step(optimizer, backend=counter)
    for _ in range(4):
        step()
        scheduler.step()
    assert weight.tolist() == [-(1 + 0.5 + 0.25 + 0.125)] * 4
    assert len(graphs) == 1, f"{len(graphs)} graphs for four learning rates"
