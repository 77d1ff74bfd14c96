import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_like

from bugbook.bugs.multi_margin_empty_batch.fix import multi_margin_loss
from bugbook.bugs.multi_margin_empty_batch.marking import nan_in_new_memory

pytestmark = pytest.mark.filterwarnings("ignore:size_average and reduce")


@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"size_average": False}])
def test_no_losses_sum_to_zero_and_stay_in_the_graph(options):
    scores = torch.zeros(0, 5, device=DEVICE, requires_grad=True)
    targets = torch.zeros(0, dtype=torch.long, device=DEVICE)
    with nan_in_new_memory():
        total = multi_margin_loss(input=scores, target=targets, **options)
    assert total == 0
    assert torch.autograd.grad(total, scores)[0].shape == (0, 5)
    assert multi_margin_loss(scores, targets).isnan()


def test_other_calls_are_as_in_torch():
    scores = torch.randn(6, 5, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    targets, weight = torch.arange(6, device=DEVICE) % 5, torch.arange(5.0, device=DEVICE)
    for args in [
        (scores, targets, 2, 0.7, weight, None, None, "sum"),
        (scores, targets, 1, 1.0, None, None, False),
        (scores[0], targets[:1]),
        (scores[0, 0], targets[0]),
        (scores, targets[:3]),
    ]:
        assert_like(multi_margin_loss, F.multi_margin_loss, *args)
    with pytest.raises(ValueError, match="total"):
        multi_margin_loss(scores, targets, reduction="total")
