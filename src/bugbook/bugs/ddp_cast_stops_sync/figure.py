"""The path of a gradient, and whether it passes DDP's hook."""

from collections.abc import Mapping

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label


def paths(passes: Mapping[str, tuple[bool, int]]) -> Picture:
    """Each pass is whether it used the accumulator that DDP hooked, and its all-reduces."""
    with drawing.canvas(1.9 * len(passes) + 0.3) as figure:
        column = figure.subplots(len(passes), squeeze=False)[:, 0]
        for axes, (title, (same, count)) in zip(column, passes.items(), strict=True):
            drawing.stage(axes, 14, 3.4, title)
            y = 2.7 if same else 0.7
            box(axes, (1.2, y), (2.4, 1.2), "backward\npass", TORCH)
            arrow(axes, (2.4, y), (3.4, y))
            box(axes, (5.1, 2.7), (3.4, 1.2), "the first\naccumulator", RIGHT if same else GREY)
            arrow(axes, (6.8, 2.7), (9.8, 2.7))
            label(axes, (8.3, 3.1), "DDP's hook", GREY)
            box(axes, (11.9, 2.7), (4.2, 1.2), f"all-reduces: {count}", RIGHT if count else GREY)
            if not same:
                box(axes, (5.1, 0.7), (3.4, 1.2), "a new\naccumulator", WRONG)
            arrow(axes, *(((11.9, 2.1), (11.9, 1.3)) if same else ((6.8, 0.7), (9.8, 0.7))))
            text, colour = ("the ranks' mean", RIGHT) if count else ("this rank's own", WRONG)
            box(axes, (11.9, 0.7), (4.2, 1.2), f".grad is\n{text}", colour)
        return drawing.finish(
            figure,
            "after a cast, the gradient goes to a new accumulator, which DDP has not hooked",
            "The accumulators and the counts are those that observe returned.",
        )
