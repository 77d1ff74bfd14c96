"""How much each label counts in a step."""

from collections.abc import Mapping

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, WRONG, Picture, box, label


def weights(steps: Mapping[str, Tensor], device: str) -> Picture:
    """Each tensor has a row for each micro-batch, and a zero for each ignored label."""
    rows, columns = next(iter(steps.values())).shape
    with drawing.canvas((0.36 * rows + 0.5) * len(steps) + 0.3) as figure:
        column = figure.subplots(len(steps), squeeze=False)[:, 0]
        for axes, (title, shares) in zip(column, steps.items(), strict=True):
            drawing.stage(axes, columns + 1.6, rows, title)
            fair = 1 / int(shares.count_nonzero())
            for row, line in enumerate(shares.tolist()):
                y = rows - row - 0.5
                label(axes, (0, y), f"sequence {row + 1}", drawing.GREY, ha="left")
                for place, share in enumerate(line):
                    centre = (place + 2.1, y)
                    if share:
                        colour = RIGHT if abs(share / fair - 1) < 1e-3 else WRONG
                        box(axes, centre, (0.92, 0.84), f"{share:.1%}", colour)
                    else:
                        label(axes, centre, "pad", "#BBBBBB")
        return drawing.finish(
            figure,
            "each label's share of the step, in one batch and in micro-batches",
            f"Each share is read from the gradient of that label's logits, on {device}.",
        )
