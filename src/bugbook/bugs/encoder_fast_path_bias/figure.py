"""A bias, and which tokens reach which outputs on each path."""

import torch
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from bugbook.measure.machine import Machine
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture


def reach(bias: Tensor, *, ordinary: Tensor, fast: Tensor) -> Picture:
    panels = [("The bias", GREY, bias.abs(), f"{int((bias == 0).sum())} entries are zero")]
    for title, colour, moved in (("Ordinary path", RIGHT, ordinary), ("Fast path", WRONG, fast)):
        pairs, lost = int((moved > 0).sum()), int(moved.isnan().sum())
        caption = f"{lost} pairs are NaN" if lost else f"{pairs} pairs are linked"
        panels.append((title, colour, moved.pow(0.25), caption))
    machine = Machine(bias.device)
    with drawing.canvas(3.2) as figure:
        row = figure.subplots(1, 3, sharey=True)
        for axes, (title, colour, matrix, caption) in zip(row, panels, strict=True):
            shades = LinearSegmentedColormap.from_list(title, ["white", colour])
            axes.imshow(matrix.detach().cpu(), cmap=shades, vmin=0)
            axes.set_title(title, color=colour)
            axes.set_xlabel(f"input token\n{caption}")
            axes.spines[:].set_visible(True)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, integer=True))
        row[0].set_ylabel("output token")
        return drawing.finish(
            figure,
            "on the fast path a token reaches an output only where the bias is exactly zero",
            "White is zero, and darker is further from it.\n"
            f"Evidence: {machine.evidence}. On {machine.name}, torch {torch.__version__}.",
        )
