"""The result's four bytes, as the batch shrinks to nothing."""

import math
from collections.abc import Sequence

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label


def shrinking_batch(
    losses: Sequence[Tensor], *, faulty: Sequence[Tensor], fix: Sequence[Tensor]
) -> Picture:
    """One row for each batch: its samples' losses, and the sum that each version returned."""
    width = min(1.0, 3.2 / max(1, *map(len, losses)))
    with drawing.canvas(1.3 + 0.5 * len(losses)) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10.4, len(losses) + 0.8, "The sum has one element, whatever the batch")
        for x, heading in ((3.3, "the samples' losses"), (7.3, "sum, faulty"), (9.5, "sum, fix")):
            label(axes, (x, len(losses) + 0.3), heading, weight="bold")
        for row, samples in enumerate(losses):
            y = len(losses) - row - 0.5
            label(axes, (0, y), f"batch of {len(samples)}", ha="left")
            for place, loss in enumerate(samples.tolist()):
                text = f"{loss:.2f}" * (width > 0.6)
                box(axes, (1.8 + width * (place + 0.5), y), (width, 0.7), text, TORCH)
            if len(samples):
                arrow(axes, (5.1, y), (6.1, y))
            else:
                label(axes, (1.8, y), "none, so it returns early", WRONG, ha="left")
            for x, total in ((7.3, faulty[row].item()), (9.5, fix[row].item())):
                unwritten = math.isnan(total)
                colour = WRONG if unwritten else GREY if len(samples) else RIGHT
                box(axes, (x, y), (1.8, 0.7), "unwritten" if unwritten else f"{total:.2f}", colour)
        return drawing.finish(
            figure,
            "with an empty batch there are no losses, but the sum still exists and is not written",
            "Evidence: reenacted, on the CPU, with new memory marked as NaN.",
        )
