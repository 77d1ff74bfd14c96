"""Find a model that goes on training with running statistics that are not finite."""

from __future__ import annotations

import gc
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch.nn.modules.batchnorm import _BatchNorm

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch


@dataclass
class _Run:
    steps: int = 0
    spoilt_at: int = -1  # the latest step at which a layer was spoilt
    batches: dict[int, int] = field(default_factory=dict)  # that each such layer had tracked then


def install(watch: Watch) -> None:
    layers: WeakValueDictionary[int, Any] = WeakValueDictionary()
    runs: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()  # by optimizer

    # Layers are followed in place of operators, which Inductor's kernels do not call.
    @watch.after(_BatchNorm, "__init__")
    @watch.after(_BatchNorm, "__setstate__")  # deepcopy and torch.load
    def made(result: None, layer: Any, /, *args: Any, **kwargs: Any) -> None:
        layers[id(layer)] = layer

    kinds: list[type] = [_BatchNorm]
    for kind in kinds:  # which grows meanwhile
        kinds += kind.__subclasses__()
    layers.update({id(x): x for x in gc.get_referrers(*kinds) if type(x) in kinds})

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        if not (training := [layer for layer in layers.values() if _is_tracking(layer)]):
            return
        run = runs.setdefault(optimizer, _Run())
        run.steps += 1
        spoilt = partial(_spoilt, optimizer, run, run.steps, training)
        variances = defaultdict(list)  # a mean that is not finite makes its variance NaN
        for layer in training:
            variance = layer._buffers["running_var"]
            variances[variance.device].append(variance)
        for group in variances.values():
            count = torch.cat(group).isfinite().logical_not().count_nonzero()
            watch.if_nonzero(count, lambda _, line: watch.suspect(spoilt, at=line))


def _is_tracking(layer: Any) -> bool:
    variance = layer._buffers.get("running_var")
    return layer.training and type(variance) is torch.Tensor and not variance.is_meta


def _spoilt(optimizer: Any, run: _Run, step: int, layers: list[Any]) -> str | None:
    """The harm, if a layer that was spoilt at the step before has been trained since."""
    bad = [layer for layer in layers if not layer.running_var.isfinite().all()]
    before = run.batches if run.spoilt_at == step - 1 else {}  # one step's may yet be undone
    run.spoilt_at, run.batches = step, {id(x): int(x.num_batches_tracked) for x in bad}
    if not any(batches > before.get(key, batches) for key, batches in run.batches.items()):
        return None
    if not all(p.isfinite().all() for group in optimizer.param_groups for p in group["params"]):
        return None  # the whole model has diverged, which its loss shows
    channels = sum(int(layer.running_var.isfinite().logical_not().sum()) for layer in bad)
    return (
        f"{channels:,} channels in {len(bad):,} of {len(layers):,} BatchNorm layers had running "
        f"statistics of inf or NaN, since before the optimizer's step {step - 1:,}. The weights "
        "are finite, so training goes on, but eval() and every later checkpoint are spoilt"
    )
