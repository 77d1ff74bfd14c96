"""A stand-in for your library, with a bug in it."""

import torch


def softmax(x: torch.Tensor) -> torch.Tensor:
    weights = x.exp()
    return weights / weights.sum()
