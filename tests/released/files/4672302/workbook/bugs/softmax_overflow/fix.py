import torch


def softmax(x: torch.Tensor) -> torch.Tensor:
    weights = (x - x.max()).exp()  # the ratios stay the same, and no weight is above 1
    return weights / weights.sum()
