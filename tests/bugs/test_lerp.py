import pytest
import torch
from support import DEVICE, assert_like

from bugbook.bugs.lerp_cpu_scalar.fix import carry, lerp


def test_a_start_or_an_end_is_moved_and_a_weight_is_not():
    x, scalar = torch.ones(3, device="meta"), torch.tensor(0.25)
    for operands in ((scalar, x, 0.5), (x, scalar, x), (scalar, scalar, x)):
        assert [operand.is_meta for operand in carry(*operands)[:2]] == [True, True]
    assert carry(x, x, scalar)[2] is scalar  # on the GPU it would be rounded to x's dtype
    assert carry(torch.ones(1), x, 0.5)[0].is_cpu  # not a scalar, so torch refuses it


@pytest.mark.parametrize("weight", [0.25, torch.tensor([0.25, 0.25], device=DEVICE)])
def test_a_scalar_has_its_derivatives(weight):
    end = torch.tensor([0.0, 3.0], device=DEVICE)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        slopes = transform(lambda start: lerp(start, end, weight))(torch.tensor(1.0))
        assert slopes.tolist() == [0.75, 0.75]


def test_keywords_and_bad_input_are_as_in_torch():
    x, out = torch.arange(3.0, device=DEVICE), torch.empty(0, device=DEVICE)
    assert lerp(input=torch.tensor(1.0), end=x, weight=0.5, out=out) is out
    assert out.tolist() == [0.5, 1, 1.5]
    for operands in ((1.0, x, 0.5), (x, x.double(), 0.5), (x, x[:2], 0.5)):
        assert_like(lerp, torch.lerp, *operands)
