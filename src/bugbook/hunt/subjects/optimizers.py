"""torch's optimizers as calls: two steps on one parameter, in each of their implementations."""

from functools import partial
from typing import Any

import torch

from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.case import CannotRun
from bugbook.hunt.cases.guards import runs

_STEPS = """\
def two_steps_(param, grad, **options):
    param = param.detach()
    optimizer = torch.optim.{name}([param], **options)
    for _ in range(2):
        param.grad = grad.detach()
        optimizer.step()
    return param"""


def calls(info: Any, implementation: str) -> list[Call]:
    """With the most options that its samples set at once, and with none."""
    source = _STEPS.format(name=info.name)
    names: dict[str, Any] = {"torch": torch}
    exec(source, names)
    samples = [sample.kwargs for sample in info.optim_inputs_func(device="cpu")]
    plain = [kwargs for kwargs in samples if not any(map(torch.is_tensor, kwargs.values()))]
    chosen = {implementation: True} if implementation else {}
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    richest: dict[str, Any] = max(plain, key=len)
    made = [
        # A rate at which a wrong step stands out from the parameter's rounding.
        Call(
            names["two_steps_"],
            (draw(shape), draw(shape)),
            {**kwargs, "lr": 0.1, **chosen},
            "two_steps_",
            source,
        )
        for kwargs, shape in ((richest, (2, 3, 2, 2)), ({}, (4, 5)))
    ]
    if not (made := list(filter(runs, made))):
        raise CannotRun("it needs a closure or sparse gradients")
    return made


def implementations(info: Any) -> list[str]:
    return ["", *(name for name in info.supported_impls if name in ("foreach", "fused"))]
