"""The fixes that `[replaces]` names, and how their results are compared with torch's."""

import importlib
import pkgutil
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map_only

from bugbook.catalog import discovery


@dataclass(frozen=True)
class Subject:
    bug: str
    name: str  # torch's
    attribute: str  # of fix.py

    @property
    def theirs(self):
        return pkgutil.resolve_name(self.name)

    @property
    def ours(self):
        return getattr(importlib.import_module(f"bugbook.bugs.{self.bug}.fix"), self.attribute)

    def is_a(self, base):
        return isinstance(self.theirs, type) and issubclass(self.theirs, base)

    def __str__(self):
        return f"{self.bug}.{self.attribute}"


SUBJECTS = [
    Subject(bug.id, *pair)
    for bug in discovery.built_in().all_bugs()
    for pair in bug.replaces.items()
]


def each(wanted):
    return pytest.mark.parametrize("subject", list(filter(wanted, SUBJECTS)), ids=str)


@contextmanager
def slow_paths():
    """Several of the bugs are in torch's fused kernels, so the reference leaves those out."""
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def floats_in(value):
    return [x for x in tree_leaves(value) if torch.is_tensor(x) and x.is_floating_point()]


def map_floats(function, value):
    return tree_map_only(torch.Tensor, lambda x: function(x) if x.is_floating_point() else x, value)


def loss_of(result):
    """Every element gets another weight, so that a misplaced gradient shows."""
    weighted = (y * torch.arange(y.numel()).view(y.shape).cos() for y in floats_in(result))
    return sum(y.asinh().sum() for y in weighted)


def gradients(loss, inputs, **options):
    if not loss.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(loss, inputs, materialize_grads=True, **options)


def assert_same(ours, theirs, tolerance=1e-3):
    torch.testing.assert_close(
        ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
    )
