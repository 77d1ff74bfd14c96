"""Computed distances against true ones."""

from collections.abc import Mapping

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture


def staircase(true: Tensor, computed: Mapping[str, Tensor]) -> Picture:
    true = true.flatten().cpu()
    with drawing.canvas(3.7) as figure:
        panels = figure.subplots(1, len(computed), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (name, distances) in zip(panels, computed.items(), strict=True):
            values = distances.flatten().cpu()
            colour = RIGHT if (values - true).abs().max() < 0.01 * true.max() else WRONG
            axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
            axes.plot(true, values, "o", color=colour, markersize=3, alpha=0.6)
            axes.set_title(f"{name}\n{len(values.unique())} different values", color=colour)
            axes.set(xlabel="true distance")
        panels[0].set(ylabel="what cdist returned")
        return drawing.finish(
            figure,
            "with one more row, the same distances fall on a few steps",
            f"Evidence: real. The same {len(true)} pairs in each panel, on the CPU.",
        )
