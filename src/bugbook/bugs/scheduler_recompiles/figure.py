"""Which calls compile a graph, and which find one whose guards hold."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, box, label


def compilations(rates: Sequence[float], totals: Mapping[str, Sequence[int]]) -> Picture:
    """`totals` has, for each way, the number of graphs after each call."""
    size = min(10, 54 / len(rates))
    with drawing.canvas(0.8 + 0.85 * len(totals)) as figure:
        axes = figure.subplots()
        drawing.stage(axes, len(rates), top := 2 * len(totals) + 0.8)
        for call, rate in enumerate(rates):
            label(axes, (call + 0.5, top - 0.3), f"lr = {rate:.3g}", GREY, size=size)
        for row, (name, counts) in enumerate(totals.items()):
            y = top - 2 * row - 2.2
            label(axes, (0.04, y + 0.95), name, ha="left", weight="bold")
            for call, (before, after) in enumerate(pairwise([0, *counts])):
                text, colour = (f"compile {after}", WRONG) if after > before else ("reuse", RIGHT)
                box(axes, (call + 0.5, y), (0.92, 1), text, colour, size=size)
        return drawing.finish(
            figure,
            "a constant rate is compiled again for each value, and a tensor once",
            f"Evidence: real. Graphs that reached the backend, on torch {torch.__version__}.",
        )
