"""Which parameter, and which memory, each name leads to."""

from collections.abc import Mapping
from itertools import pairwise

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box


def sharing(models: Mapping[str, Mapping[str, Tensor]]) -> Picture:
    """Each model is given as two names, with their parameters."""
    with drawing.canvas(1.35 * len(models) + 0.3) as figure:
        column = figure.subplots(len(models), squeeze=False)[:, 0]
        for axes, (title, named) in zip(column, models.items(), strict=True):
            drawing.stage(axes, 12, 2, title)
            a, b = named.values()
            shared = {"Parameter": a is b, "storage": a.data_ptr() == b.data_ptr()}
            heights = [(1.5, 0.5), *((1, 1) if one else (1.5, 0.5) for one in shared.values())]
            for name, y in zip(named, heights[0], strict=True):
                box(axes, (1.5, y), (3, 0.8), name, GREY)
            for x, (text, one), ys in zip((6, 10.5), shared.items(), heights[1:], strict=True):
                for y in set(ys):
                    box(axes, (x, y), (3, 0.8), text, RIGHT if one else WRONG)
            for x, (left, right) in zip((3, 7.5), pairwise(heights), strict=True):
                for start, end in set(zip(left, right, strict=True)):
                    arrow(axes, (x, start), (x + 1.5, end))
        return drawing.finish(
            figure,
            "to_empty splits a parameter and its storage, and assign=True splits the parameter",
            "Drawn from the models above, by comparing their objects and addresses.",
        )
