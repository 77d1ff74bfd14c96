"""Where the running total comes from, and what each row adds to it."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label


def running_total(totals: NDArray[np.float32]) -> Picture:
    """`totals` is the running total after each of many equal rows."""
    rows = np.geomspace(len(totals) / 1000, len(totals) - 1, 2000).astype(int)
    added, worth = totals[rows] - totals[rows - 1], float(totals[0])
    with drawing.canvas(5.2) as figure:
        above, below = figure.subplots(2, height_ratios=(2, 3))
        _rows_in_memory(above)
        below.axhline(worth, color=RIGHT, lw=3, label=f"what the row is worth, {worth:g}")
        below.step(rows, added, color=WRONG, lw=1.6, label="what the total grows by")
        below.set(xscale="log", xlabel="rows added so far", ylabel="for one more row")
        below.xaxis.set_major_formatter("{x:,.0f}")
        below.set_title("The larger the total, the more coarsely a row is rounded")
        below.legend(loc="lower left")
        if added[-1] == 0:
            stall = int(np.searchsorted(totals, totals[-1])) + 1
            below.text(stall, 0, f"stalls at {stall:,} rows  ", ha="right", color=WRONG)
        return drawing.finish(
            figure,
            "each row is added to one float32 total, which rounds it ever more coarsely",
            "Evidence: reenacted, with a float32 running total in NumPy.",
        )


def _rows_in_memory(axes: Axes) -> None:
    drawing.stage(axes, 13, 3, "xyz[:, :2] in memory: each z ends a run")
    for row in range(4):
        for column, name in enumerate("xyz"):
            colour = GREY if name == "z" else TORCH
            box(axes, (3 * row + column + 0.5, 2.6), (0.92, 0.7), name, colour)
        middle = 3 * row + 1
        arrow(axes, (middle, 2.2), (middle, 1.05), TORCH)
        label(axes, (middle + 0.65, 1.65), "x + y", TORCH)
        box(axes, (middle, 0.6), (1.9, 0.8), "total +=", WRONG)
        arrow(axes, (middle + 1, 0.6), (middle + 2, 0.6), WRONG)
    for height in (2.6, 0.6):
        label(axes, (12.6, height), "…", GREY)
