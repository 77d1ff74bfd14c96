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
    with drawing.canvas(3.5) as figure:
        axes = figure.subplots()
        drawing.stage(
            axes, 10.4, len(losses) + 0.7, "The outputs shrink with the batch, except one"
        )
        for x, heading in ((2.7, "the samples' losses"), (7.3, "their sum, faulty"), (9.4, "fix")):
            label(axes, (x, len(losses) + 0.3), heading, weight="bold")
        for row, samples in enumerate(losses):
            y = len(losses) - row - 0.5
            label(axes, (0, y), f"batch of {len(samples)}", ha="left")
            for place, loss in enumerate(samples.tolist()):
                box(axes, (1.9 + 0.8 * place, y), (0.8, 0.7), f"{loss:.2f}", TORCH)
            if len(samples):
                arrow(axes, (4.2, y), (6.3, y))
            else:
                label(axes, (3.9, y), "no losses, so the faulty version returns early", WRONG)
            for x, total in ((7.3, faulty[row].item()), (9.4, fix[row].item())):
                unwritten = math.isnan(total)
                colour = WRONG if unwritten else GREY if len(samples) else RIGHT
                box(
                    axes,
                    (x, y),
                    (1.8, 0.7),
                    "still the mark" if unwritten else f"{total:.2f}",
                    colour,
                )
        return drawing.finish(
            figure,
            "with an empty batch there are no losses, but the sum still exists and is not written",
            "Evidence: reenacted, on the CPU, with new memory marked as NaN.",
        )
