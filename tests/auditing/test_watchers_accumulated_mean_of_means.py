"""The watcher of mean losses in gradient accumulation."""

import linecache

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import bugbook
from bugbook import fixes

BUG = "accumulated_mean_of_means"


def padded(*lengths):
    labels = [torch.arange(32) % 3 for _ in lengths]
    for row, length in zip(labels, lengths, strict=True):
        row[length:] = -100
    return labels


def unpadded(*lengths):
    return [torch.arange(length) % 3 for length in lengths]


def mean(model, y, **options):
    return cross_entropy(model(torch.ones(len(y), 4)), y, **options)


def usual(model, labels, **options):
    for y in labels:
        (mean(model, y, **options) / len(labels)).backward()


def hits(backward, labels, closure=False):
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters())
    with bugbook.audit() as audit:
        for _ in range(2):
            optimizer.zero_grad()
            if closure:
                optimizer.step(lambda: backward(model, labels))
            else:
                backward(model, labels)
                optimizer.step()
    assert "failed" not in str(audit.not_watched.get(BUG))
    return [hit for hit in audit.hits if hit.bug == BUG]


@pytest.mark.parametrize("closure", [False, True])
def test_padded_micro_batches_are_a_hit_at_the_loss(closure):
    (hit,) = hits(usual, padded(8, 24), closure)
    assert (hit.file, hit.calls) == (__file__, 2)
    assert "cross_entropy(" in linecache.getline(hit.file, hit.line)
    assert "2 micro-batches, with 8 to 24 labels" in hit.seen
    assert "25%" in hit.seen


def class_weights(model, labels):
    usual(model, [y.fill_(n) for n, y in enumerate(labels)], weight=torch.tensor([1.0, 5, 1]))


def smoothed(model, labels):
    usual(model, labels, label_smoothing=0.1)


def classes_in_dim_1(model, labels):
    for y in labels:
        cross_entropy(model(torch.ones(1, 32, 4)).mT, y[None]).backward()


@pytest.mark.parametrize(
    ("backward", "labels"),
    [
        (usual, unpadded(4, 30, 12)),
        (usual, padded(0, 32)),
        (class_weights, unpadded(8, 8)),
        (smoothed, padded(8, 24)),
        (classes_in_dim_1, padded(8, 24)),
    ],
)
def test_other_forms_are_hits(backward, labels):
    assert len(hits(backward, labels)) == 1


def reweighted(model, labels):
    for y in labels:
        (mean(model, y) * (y != -100).sum()).backward()


def sums(model, labels):
    usual(model, labels, reduction="sum")


def fixed(model, labels):
    for loss in fixes.split_cross_entropy(labels):
        loss(model(torch.ones(32, 4))).backward()


def tasks_in_one_pass(model, labels):
    for _ in range(2):
        sum(mean(model, y) for y in labels).backward()


def tasks_in_two_passes(model, labels):
    mean(model, labels[0]).backward()
    mean(model, labels[1]).backward()


def a_head_for_each_task(model, labels):
    for head, y in zip([model, nn.Linear(4, 3)], labels, strict=True):
        mean(head, y).backward()


def discarded(model, labels):
    for y in labels:
        model.zero_grad()
        mean(model, y).backward()


def not_accumulated(model, labels):
    model.weight.grad, model.bias.grad = torch.ones(3, 4), torch.ones(3)
    for y in labels:
        torch.autograd.grad(mean(model, y), model.parameters())


@pytest.mark.parametrize(
    "backward",
    [
        reweighted,
        sums,
        fixed,
        tasks_in_one_pass,
        tasks_in_two_passes,
        a_head_for_each_task,
        discarded,
        not_accumulated,
    ],
)
def test_the_right_ways_are_silent(backward):
    assert hits(backward, padded(8, 24)) == []


@pytest.mark.parametrize(
    "labels", [padded(8), padded(8, 8), padded(30, 32, 29), padded(0, 0), unpadded(32, 32, 5)]
)
def test_near_misses_are_silent(labels):
    assert hits(usual, labels) == []
