"""What each step leaves in the weights and in the running statistics."""

import math
from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

Step = tuple[float, float, float]  # the largest activation, then the running mean and a weight


def steps(trace: Sequence[Step], device: str) -> Picture:
    with drawing.canvas(3.1) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 3 * len(trace) + 2.6, 6, "GradScaler guards one of the two states")
        rows = {
            4.9: "running mean\n(forward pass)",
            3: "largest\nactivation",
            1.1: "weight\n(step)",
        }
        for y, name in rows.items():
            label(axes, (0, y), name, GREY, ha="left")
        for index, (activation, mean, weight) in enumerate(trace):
            x = 4.4 + 3 * index
            skipped = index > 0 and weight == trace[index - 1][2]
            box(axes, (x, 4.9), (2, 0.8), f"{mean:.2f}", RIGHT if math.isfinite(mean) else WRONG)
            colour = TORCH if math.isfinite(activation) else WRONG
            box(axes, (x, 3), (2, 0.8), f"{activation:.3g}", colour)
            box(axes, (x, 1.1), (2, 0.8), f"{weight:.2f}", RIGHT)
            label(axes, (x, 0.2), f"batch {index + 1}", GREY)
            arrow(axes, (x, 3.4), (x, 4.5))
            if skipped:
                label(axes, (x, 2.05), "skipped", WRONG)
            else:
                arrow(axes, (x, 2.6), (x, 1.5))
            if index:
                for y in (4.9, 1.1):
                    arrow(axes, (x - 2, y), (x - 1, y))
        return drawing.finish(
            figure,
            "the weight skips the batch that overflows, and the running mean keeps it",
            f"The values are those that the cell measured, on {device}.",
        )
