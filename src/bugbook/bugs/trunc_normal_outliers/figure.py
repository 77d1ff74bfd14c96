"""Where the weights lie, in standard deviations."""

from collections.abc import Mapping

import torch
from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture

_FAR = 10  # standard deviations


def histograms(weights: Mapping[str, torch.Tensor], std: float, device: str) -> Picture:
    scaled = {title: weight.flatten().double().cpu() / std for title, weight in weights.items()}
    left = min(-2 * _FAR, *(values.min().item() for values in scaled.values())) - 4
    with drawing.canvas(1.55 * len(weights) + 0.8) as figure:
        column = figure.subplots(len(weights), squeeze=False, sharex=True, sharey=True)[:, 0]
        for axes, (title, values) in zip(column, scaled.items(), strict=True):
            _panel(axes, title, values, left)
        column[-1].set_xlabel(f"weight, in standard deviations of {std:g}")
        return drawing.finish(
            figure,
            "a bell at zero, and far to its left a spike at the lower bound",
            f"Evidence: reenacted, with old_way on {device}.",
        )


def _panel(axes: Axes, title: str, values: torch.Tensor, left: float) -> None:
    edges = torch.linspace(left, _FAR, 120).tolist()
    far = values[values.abs() > _FAR]
    axes.hist(values[values.abs() <= _FAR].numpy(), edges, color=RIGHT)
    axes.hist(far.numpy(), edges, color=WRONG)
    axes.set(title=title, yscale="log", ylim=(0.5, len(values)), ylabel="weights")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    text = f"{len(far):,} of {len(values):,} are outliers"
    axes.text(0.12, 0.3, text, color=WRONG if len(far) else GREY, transform=axes.transAxes)
