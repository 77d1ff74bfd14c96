"""The watcher of ldexp's gradient."""

import inspect

import pytest
import torch

import bugbook
from bugbook import fixes


@pytest.mark.parametrize("last", [-1, 5, 40])
def test_it_is_a_hit_at_the_forward_line_if_a_late_gradient_is_wrong(last):
    x = torch.ones(3, requires_grad=True)
    with bugbook.audit() as audit:
        for exponent in (0, 1, 30, last):
            x.grad, line = None, inspect.currentframe().f_lineno + 1
            y = torch.ldexp(x, torch.tensor([0, 2, exponent], dtype=torch.int32))
            y.sum().backward()
    expected = [] if x.grad[2] == 2.0**last else [("ldexp_gradient", line)]
    assert [(hit.bug, hit.line) for hit in audit.hits] == expected
    assert "ldexp_gradient" not in audit.not_watched


def test_near_misses_are_silent():
    x, exponent = torch.ones(3, requires_grad=True), torch.tensor([-1, 0, 1])
    with bugbook.audit() as audit:
        torch.ldexp(x, exponent)  # no backward pass follows
        torch.ldexp(x, exponent.float()).sum().backward()
        fixes.ldexp(x, exponent).sum().backward()
        (x * 2**exponent).sum().backward()
    assert audit.hits == []


@pytest.mark.parametrize("base", [2, 2.0, 1e-3, 2j])
@pytest.mark.parametrize("dtype", [torch.int8, torch.half, torch.double])
def test_other_powers_are_as_they_were(base, dtype):
    exponent = torch.arange(4, dtype=torch.double if base == 2j else dtype)
    with bugbook.audit():
        watched = base**exponent
    torch.testing.assert_close(watched, base**exponent, rtol=0, atol=0)
