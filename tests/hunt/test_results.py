"""Whatever a call returns or writes is compared at its own scale, or said to be beyond that."""

import collections
import dataclasses
import threading
import types

import numpy
import pytest
import torch
from test_value_detectors import as_if_contiguous, call_of, doubling, one_pass_variance, randn
from test_value_detectors import verdicts as verdicts_of

from bugbook.hunt.cases.case import CannotRun
from bugbook.hunt.cases.comparing import difference
from bugbook.hunt.cases.literals import Spelled

X = randn(2, 3, 4)


@dataclasses.dataclass(slots=True)
class Slotted:
    y: object


class Cyclic:
    def __init__(self, y):
        self.itself, self.y = self, y


# The detector, the faulty function, its correct twin, and the arguments after X.
FAULTS = {
    "negative-dim": (lambda x, dim: x.cumsum(max(dim, 0)), torch.cumsum, {"dim": 1}),
    "strides": (lambda x: 2 * as_if_contiguous(x.detach()), lambda x: 2 * x, {}),
    "low-precision": (one_pass_variance, lambda x: x.var(-1, correction=0), {}),
    "gradient": (doubling(lambda grad: 3 * grad), doubling(lambda grad: 2 * grad), {}),
}
HIDING = {
    "a dataclass": Slotted,
    "an object that holds itself": lambda y: (y.new_ones(1), Cyclic(y)),
    "a deque in a mapping": lambda y: collections.UserDict(y=collections.deque([y])),
    "a generator": lambda y: (part for part in [y]),
    "a small result": lambda y: 1e-9 * y,
}


def assert_found(detector, faulty, twin, *args, **kwargs):
    _, wrong = verdicts_of(detector, call_of(faulty, *args, **kwargs), first_only=True)
    (found,) = wrong.values()
    with pytest.raises(AssertionError):
        exec(found.script, {"planted": faulty, "types": types})
    exec(found.script, {"planted": twin, "types": types})
    held, wrong = verdicts_of(detector, call_of(twin, *args, **kwargs))
    assert (held > 0, wrong) == (True, {})


@pytest.mark.parametrize("detector", FAULTS)
@pytest.mark.parametrize("form", HIDING)
def test_a_fault_is_found_in_any_form_of_result(detector, form):
    def hidden(function):
        return lambda x, **kwargs: HIDING[form](function(x, **kwargs))

    faulty, twin, kwargs = FAULTS[detector]
    assert_found(detector, hidden(faulty), hidden(twin), X, **kwargs)


@pytest.mark.parametrize("detector", FAULTS)
def test_a_fault_is_found_in_a_tensor_that_is_written(detector):
    def writing(function):
        def fill_(x, target, **kwargs):
            target.copy_(function(x, **kwargs))

        return fill_

    faulty, twin, kwargs = FAULTS[detector]
    assert_found(detector, writing(faulty), writing(twin), X, 0 * twin(X, **kwargs), **kwargs)


@pytest.mark.parametrize(
    ("store", "target"),
    [
        (lambda y, target: target.data.copy_(y.detach()), torch.zeros_like(X)),  # as a kernel does
        (lambda y, target: target.append(y), []),
        (lambda y, target: target.update(y=y.tolist()), {}),
        (
            lambda y, target: target.ys.append(y),
            Spelled("types.SimpleNamespace(ys=[])", types.SimpleNamespace(ys=[])),
        ),
    ],
)
def test_a_fault_is_found_in_any_argument_beside_a_right_result(store, target):
    def storing(function):
        return lambda x, target, dim: [store(function(x, dim), target), 2 * x][1]

    faulty, twin, kwargs = FAULTS["negative-dim"]
    assert_found("negative-dim", storing(faulty), storing(twin), X, target, **kwargs)


@pytest.mark.parametrize(
    "form",
    [
        lambda y: y.detach().numpy(),
        lambda y: f"{y.sum():.3f}",
        lambda y: {round(y.sum().item(), 3): None},
        lambda y: {numpy.float32(y.sum().item())},
        lambda y: y.masked_fill(torch.arange(4) > 0, -1e9),
    ],
)
def test_arrays_strings_keys_and_what_lies_beside_a_mask_are_compared(form):
    faulty, twin, kwargs = FAULTS["negative-dim"]
    faulty, twin = (lambda x, dim, f=f: form(f(x, dim)) for f in (faulty, twin))
    assert_found("negative-dim", faulty, twin, X, **kwargs)


@pytest.mark.parametrize("detector", [*FAULTS, "mutation", "growth"])
@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x, dim: (x + 1, threading.Lock()), "a lock in it cannot be opened"),
        (lambda x, dim: (x + 1, lambda: x), "a function in it cannot be opened"),
        (lambda x, dim: None, "it returns nothing, and changes none of its arguments"),
    ],
)
def test_what_cannot_be_compared_does_not_pass(detector, function, why):
    with pytest.raises(CannotRun, match=f"its result cannot be compared: {why}"):
        verdicts_of(detector, call_of(function, X, dim=1))


def test_a_result_that_is_all_rounding_is_no_fault():
    def nothing_left(x, dim):
        return (x.flip(dim) if dim < 0 else x).sum(dim) - x.double().sum(dim).float()

    assert difference([nothing_left(X, -1)], [nothing_left(X, 2)])
    assert verdicts_of("negative-dim", call_of(nothing_left, X, 1))[1] == {}


def test_a_write_that_autograd_does_not_record_has_no_gradient_to_judge():
    def renormed(x):
        with torch.no_grad():
            x.mul_(2)
        return x.sin()

    held, wrong = verdicts_of("strides", call_of(renormed, X))
    assert (held > 0, wrong) == (True, {})


def test_a_missing_gradient_equals_only_zeros():
    assert difference([None], [torch.zeros(2)]) is None
    assert difference([None], [torch.ones(2)]).words == "None instead of a tensor"
