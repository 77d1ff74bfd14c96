"""`Module.to_empty` and `Module.load_state_dict`, as functions that keep tied tensors tied."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def to_empty(
    model: Model, *, device: torch.device | str | int | None, recurse: bool = True
) -> Model:
    """`model.to_empty(...)`, after which names that shared a parameter or a buffer still do."""
    with _keeping_ties(model, recurse):
        return model.to_empty(device=device, recurse=recurse)


def load_state_dict(
    model: nn.Module, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
) -> Any:
    """`model.load_state_dict(...)`, which keeps ties even with `assign=True`.

    It raises if the state dict has two different values for one tied tensor, since one of them
    would be lost. With `strict=False`, any one of its names is enough. It also raises if
    `assign=True` would give two trainable parameters that are not tied the same memory.
    """
    before = _tensors(model)
    with _keeping_ties(model) as ties:
        _refuse_two_values(ties, state_dict)
        if assign:
            _refuse_one_memory(before, state_dict)
        result = model.load_state_dict(_unshared(state_dict), strict=strict, assign=assign)
        assigned = {name: t for name, t in _tensors(model).items() if t is not before.get(name)}
        _refuse_two_values(ties, assigned)  # a load hook may have renamed the keys
    return result


@contextmanager
def _keeping_ties(model: nn.Module, recurse: bool = True) -> Iterator[list[list[str]]]:
    before, names = _tensors(model, recurse), dict[int, list[str]]()
    for name, tensor in before.items():
        names.setdefault(id(tensor), []).append(name)
    ties = [group for group in names.values() if len(group) > 1]
    try:
        yield ties
    finally:  # a load that fails has assigned what it could, and may be tried again
        after, modules = _tensors(model, recurse), dict(model.named_modules(remove_duplicate=False))
        for group in ties:
            if new := [after[name] for name in group if after[name] is not before[name]]:
                for owner, _, leaf in (name.rpartition(".") for name in group):
                    setattr(modules[owner], leaf, new[-1])


def _tensors(model: nn.Module, recurse: bool = True) -> dict[str, Tensor]:
    kinds = nn.Module.named_parameters, nn.Module.named_buffers  # an override may shorten names
    return {name: t for named in kinds for name, t in named(model, "", recurse, False)}


def _unshared(state_dict: Any) -> Any:
    """A shallow copy. torch writes `assign=True` into the metadata, where later loads obey it."""
    if metadata := getattr(state_dict, "_metadata", None):
        state_dict = copy.copy(state_dict)
        state_dict._metadata = {path: dict(entry) for path, entry in metadata.items()}
        for entry in state_dict._metadata.values():
            entry.pop("assign_to_params_buffers", None)
    return state_dict


def _refuse_two_values(ties: list[list[str]], values: Mapping[str, Any]) -> None:
    for group in ties:
        for a, b in pairwise(name for name in group if torch.is_tensor(values.get(name))):
            if not _same(values[a].detach(), values[b].detach()):
                raise ValueError(
                    f"{a} and {b} are tied in the model, but differ in the state dict. "
                    "If it was trained untied, load it into a model without the tie."
                )


def _refuse_one_memory(tensors: dict[str, Tensor], values: Mapping[str, Any]) -> None:
    first = dict[tuple[Any, ...], str]()
    for name, tensor in tensors.items():
        value = values.get(name)
        plain = type(value) is Tensor and value.layout == torch.strided
        if tensor.requires_grad and value is not None and plain and value.data_ptr():
            other = first.setdefault((value.device, value.data_ptr()), name)
            if tensors[other] is not tensor:
                raise ValueError(
                    f"{other} and {name} share memory in the state dict, but are not tied in the "
                    "model, so a step of either would move both. Tie them, or clone one entry."
                )


def _same(a: Tensor, b: Tensor) -> bool:
    if a.is_meta or b.is_meta:
        return a.is_meta and b.is_meta
    if a.layout != torch.strided or b.layout != torch.strided:
        return _same(a.to_dense(), b.to_dense())
    if type(a) is type(b) is Tensor and a.device == b.device and a.is_set_to(b):
        return True  # without reading a checkpoint that is mapped from disk
    b = b.to(a)
    return torch.equal(a, b) or torch.equal(a.nan_to_num(), b.nan_to_num())
