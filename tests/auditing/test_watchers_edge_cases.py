"""The watchers of an empty batch and of a CPU scalar."""

import linecache

import pytest
import torch
import torch.nn.functional as F

import bugbook
from bugbook import drygpu, fixes
from bugbook.catalog.records import Repro
from bugbook.verdict.runner import Runner

MARGIN = "multi_margin_empty_batch"


def hits_of(bug, audit):
    assert bug not in audit.not_watched
    hits = [hit for hit in audit.hits if hit.bug == bug]
    assert all(linecache.getline(hit.file, hit.line).endswith("# here\n") for hit in hits)
    return [hit.seen for hit in hits]


def losses(loss, sizes, **options):
    """The loss of the labelled samples of each batch, of which there are so many."""
    torch.manual_seed(0)
    results = []
    for size in sizes:
        scores, targets = torch.randn(8, 5), torch.randint(5, (8, 5))
        targets = targets if loss is F.multilabel_margin_loss else targets[:, 0]
        [torch.full((1,), 7.0) for _ in range(100)]  # so that unwritten memory is not right by luck
        results.append(loss(scores[:size], targets[:size], **options))  # here
    return results


@pytest.mark.parametrize(
    ("loss", "bug"),
    [(F.multi_margin_loss, MARGIN), (F.multilabel_margin_loss, "multilabel_margin_empty_batch")],
)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_batches_without_a_labelled_sample(loss, bug, reduction):
    with bugbook.audit() as audit:
        results = torch.stack(losses(loss, [8] * 40 + [0] * 20, reduction=reduction))[40:]
    is_right = (results == 0 if reduction == "sum" else results.isnan()).all()
    seen = hits_of(bug, audit)
    assert len(seen) == (0 if is_right else 1)
    assert all(text.startswith(f"the {reduction}") for text in seen)


def test_margin_losses_that_are_right_and_stay_the_same():
    options = {"p": 2, "margin": 0.3, "weight": torch.arange(5.0)}
    with bugbook.audit() as audit:
        watched = losses(F.multi_margin_loss, [1, 8], **options)
        losses(F.multi_margin_loss, [0], reduction="none")
        losses(F.multilabel_margin_loss, [0], reduction="none")
        losses(fixes.multi_margin_loss, [0])
    assert hits_of(MARGIN, audit) == []
    assert watched == losses(F.multi_margin_loss, [1, 8], **options)


LATE_SCALAR = """\
import torch
average, x = torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")
for step in range(50):
    average = torch.lerp(average, x, torch.tensor(0.1))
try:
    torch.lerp(torch.ones(3), x, 0.1)
except RuntimeError:
    pass
average.lerp(torch.tensor(0.0), 0.1)
"""


@pytest.mark.slow
def test_only_the_internal_assertion_of_lerp_is_a_hit():
    if obstacle := drygpu.obstacle():
        pytest.skip(obstacle)
    with bugbook.audit() as audit:
        outcome = Runner(dry_gpus=1).run(Repro(LATE_SCALAR))
    hits = [(hit.line, hit.seen[-7:]) for hit in audit.hits if hit.bug == "lerp_cpu_scalar"]
    assert hits == ([(9, "its end")] if "INTERNAL ASSERT" in outcome.message else [])


def test_lerp_gives_the_same_results_and_errors():
    a, b = torch.randn(2, 9)

    def results():
        with pytest.raises(RuntimeError, match="must match the size"):
            torch.lerp(a, b[:2], 0.1)
        cases = [(a, b, 0.1), (a.half(), b.half(), 2), (a, b, a), (a * 1j, b * 1j, 0.1j)]
        cases += [(a, b, torch.tensor(0.1)), (a.double(), b.double(), 0.1)]
        return [torch.lerp(*case) for case in cases]

    with bugbook.audit() as audit:
        watched = results()
    assert hits_of("lerp_cpu_scalar", audit) == []
    torch.testing.assert_close(watched, results(), rtol=0, atol=0)
