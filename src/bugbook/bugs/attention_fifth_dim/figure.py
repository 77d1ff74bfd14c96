"""The blocks of memory that a call allocates, drawn to scale."""

import math
from collections.abc import Sequence

from bugbook.measure import units
from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, WRONG, Picture, box, label

_SMALLEST = 0.01  # of the largest block; smaller ones would be specks
_GAP = 0.22


def blocks(*, faulty: Sequence[int], fix: Sequence[int]) -> Picture:
    largest = max(*faulty, *fix)
    rows = [[size for size in row if size >= _SMALLEST * largest] for row in (faulty, fix)]
    width = max(sum(math.sqrt(size / largest) + _GAP for size in row) for row in rows)
    heights = [math.sqrt(max(row) / largest) + _GAP for row in (faulty, fix)]
    panels = (("Five dims", WRONG, faulty), ("Four dims", RIGHT, fix))
    with drawing.canvas(1.1 + (drawing.WIDTH - 0.2) * sum(heights) / width) as figure:
        every = figure.subplots(2, height_ratios=heights)
        for axes, (name, colour, sizes), row, height in zip(
            every, panels, rows, heights, strict=True
        ):
            title = f"{name}: {units.size(sum(sizes))} allocated"
            drawing.stage(axes, width, height, title, colour)
            left = _GAP / 2
            for size in row:
                side = math.sqrt(size / largest)
                box(axes, (left + side / 2, 0.18 + side / 2), (side, side), colour=colour)
                label(axes, (left + side / 2, 0.08), units.size(size), size=9)
                left += side + _GAP
        return drawing.finish(
            figure,
            "with five dims attention allocates whole matrices of scores, and with four a tile",
            "Evidence: real. One call's blocks on the CPU, in order. Area stands for bytes.",
        )
