"""What it takes to make an object again in a script, an nn.Module above all."""

import copyreg
import re
import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from bugbook.hunt.cases.literals import NoSource

_FOR_CHECKPOINTS = re.compile("state_dict|non_persistent")  # a call does not read these
RESTORE = '''\
def restore_object(cls, attributes):
    """Make an object that has these attributes, without running its own __init__."""
    made = cls.__new__(cls)
    if isinstance(made, torch.nn.Module):
        torch.nn.Module.__init__(made)
    vars(made).update(attributes)
    return made'''

PARAMETRIZE = '''\
def with_parametrizations(module):
    """Make each name in module.parametrizations a computed attribute again."""
    torch.nn.utils.parametrize._inject_new_class(module)
    for name in module.parametrizations:
        torch.nn.utils.parametrize._inject_property(module, name)
    return module'''


def attributes_of(value: Any) -> dict[str, Any]:
    """All that `restore_object` needs. An object with state elsewhere has no source."""
    if isinstance(value, nn.Module):
        blank = vars(nn.Module())
        return {
            name: item
            for name, item in vars(value).items()
            if name not in blank or not (item == blank[name] or _FOR_CHECKPOINTS.search(name))
        }
    with suppress(Exception):  # an object can refuse in any way
        make, arguments, state, *items = value.__reduce_ex__(2)
        plain = make is vars(copyreg)["__newobj__"] and arguments == (type(value),)
        if plain and not any(items) and (state or {}) == vars(value):
            return dict(vars(value))
    raise NoSource(f"a {type(value).__name__} cannot be written into a script")


def constructor_of(module: nn.Module) -> str | None:
    """For one of torch's own layers: a call that makes the same, but for the weights' values."""
    if getattr(nn, type(module).__name__, None) is not type(module) or module._modules:
        return None
    source = f"torch.nn.{module!r}{'' if module.training else '.eval()'}"
    with suppress(Exception), torch.device("meta"), warnings.catch_warnings(action="ignore"):
        if _settings(eval(source, {"torch": torch})) == _settings(module):
            return source
    return None  # its repr does not tell all


def _settings(module: nn.Module) -> object:
    shapes = [(name, t.shape) for name, t in (*module.named_parameters(), *module.named_buffers())]
    of_weights = ("_parameters", "_buffers", "_flat_weights", "_flat_weight_refs")
    return shapes, {k: v for k, v in attributes_of(module).items() if k not in of_weights}
