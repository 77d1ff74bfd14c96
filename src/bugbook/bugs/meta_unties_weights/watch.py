"""Find a tied parameter that a call split in two, and that is used without being tied again."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

Slots = dict[str, tuple[weakref.ref[nn.Module], str]]  # by a parameter's full name


@dataclass(eq=False)
class Split:
    slots: Slots
    line: Line
    ids: list[int]  # not weak references, which would make torch.utils.swap_tensors raise
    compared: bool = False

    def is_current(self) -> bool:
        """False once the program has set one of the names itself, to tie or to untie it."""
        return _ids(self.slots) == self.ids


def install(watch: Watch) -> None:
    splits: list[Split] = []
    ties: weakref.WeakKeyDictionary[nn.Module, list[Slots]] = weakref.WeakKeyDictionary()

    def before(model: nn.Module, /, *args: object, **kwargs: object) -> None:
        splits[:] = filter(Split.is_current, splits)
        if found := _ties(model):
            ties[model] = found

    def after(result: object, model: nn.Module, /, *args: object, **kwargs: object) -> None:
        for split in splits:  # a second call may have replaced the halves
            split.ids = _ids(split.slots)
        if ties:
            splits.extend(Split(s, watch.line(), _ids(s)) for s in ties.pop(model, ()) if _apart(s))
        splits[:] = (split for split in splits if _apart(split.slots))

    for method in ("to", "to_empty", "load_state_dict"):
        watch.before(nn.Module, method)(before)
        watch.after(nn.Module, method)(after)

    def report(split: Split, harm: str) -> str:
        splits.remove(split)
        parameters = _parameters(split.slots)
        extra = (len(set(split.ids)) - 1) * parameters[0].numel()
        names = " and ".join(list(split.slots)[:2])
        return f"this call untied {names}, which added {extra:,} parameters, and {harm}"

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        for split in list(splits):
            if not split.is_current():
                splits.remove(split)
            elif _steps_any(optimizer, _parameters(split.slots)):
                harm = "the optimizer stepped them as separate weights"
                watch.suspect(partial(report, split, harm), at=split.line)

    # Without training, equal halves give the right answer.
    @watch.operator(torch.ops.aten.embedding.default)
    def embedding(result: Tensor, weight: Tensor, *args: object, **kwargs: object) -> None:
        for split in list(splits):
            if not split.compared and id(weight) in split.ids and split.is_current():
                split.compared = True
                watch.suspect(partial(compare, split), at=split.line)

    def compare(split: Split) -> str | None:
        first, *others = _parameters(split.slots)
        if any(p.is_meta for p in (first, *others)):
            return None  # it may be offloaded, and loaded at each use
        if all(torch.equal(first, p.to(first)) or torch.equal(first.to(p), p) for p in others):
            return None
        return report(split, "they held different values in a forward pass")


def _steps_any(optimizer: Any, parameters: list[Tensor]) -> bool:
    ids = {id(p) for p in parameters if p.grad is not None}
    stepped = (id(p) for group in optimizer.param_groups for p in group["params"])
    return bool(ids) and not ids.isdisjoint(stepped)


def _ties(model: nn.Module) -> list[Slots]:
    groups: dict[int, Slots] = {}
    for path, module in model.named_modules():
        for leaf, parameter in module._parameters.items():
            if parameter is not None:
                name = f"{path}.{leaf}" if path else leaf
                groups.setdefault(id(parameter), {})[name] = weakref.ref(module), leaf
    return [slots for slots in groups.values() if len(slots) > 1]


def _parameters(slots: Slots) -> list[Any]:
    return [getattr(owner(), "_parameters", {}).get(leaf) for owner, leaf in slots.values()]


def _ids(slots: Slots) -> list[int]:
    return [id(parameter) for parameter in _parameters(slots)]


def _apart(slots: Slots) -> bool:
    ids = set(_ids(slots))
    return len(ids) > 1 and id(None) not in ids
