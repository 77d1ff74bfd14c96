"""Where each frequency's hand points, at a few positions."""

import math
from collections.abc import Sequence

from matplotlib.patches import Circle

from bugbook.report import drawing
from bugbook.report.drawing import GREY, TORCH, WRONG, Picture, label


def dials(exact: Sequence[float], rounded: Sequence[float], positions: Sequence[int]) -> Picture:
    with drawing.canvas(1.05 * len(exact) + 0.9) as figure:
        axes = figure.subplots()
        top = 2.4 * len(exact)
        drawing.stage(axes, 2.6 * len(positions) + 3.6, top + 0.8, "The angle at each position")
        axes.set_aspect("equal")
        for column, position in enumerate(positions):
            label(axes, (4.9 + 2.6 * column, top + 0.4), f"{position:,}", GREY)
        for row, pair in enumerate(zip(exact, rounded, strict=True)):
            y = top - 1.2 - 2.4 * row
            label(axes, (0, y + 0.3), f"exact {pair[0]:.5f}", TORCH, ha="left")
            label(axes, (0, y - 0.3), f"cast {pair[1]:.5f}", WRONG, ha="left")
            for column, position in enumerate(positions):
                x = 4.9 + 2.6 * column
                axes.add_patch(Circle((x, y), 1, fill=False, edgecolor=GREY))
                for frequency, colour, width in zip(pair, (TORCH, WRONG), (4, 2), strict=True):
                    angle = position * frequency
                    hand = [x, x + math.cos(angle)], [y, y + math.sin(angle)]
                    axes.plot(*hand, color=colour, lw=width)
        return drawing.finish(
            figure,
            "the exact and the rounded hands agree at near positions, and part at far ones",
            "Each row is a frequency of the buffer, in radians for each position.",
        )
