"""Which weight's moment each weight is given."""

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_MOST = 12


def pairing(*, weights: Tensor, moments: Tensor) -> Picture:
    """Each argument has the numbers of the weights, in the order in which they lie in memory."""
    pairs = list(zip(weights.int().tolist(), moments.int().tolist(), strict=True))
    wrong, shown = sum(ours != theirs for ours, theirs in pairs), pairs[:_MOST]
    with drawing.canvas(2.7) as figure:
        axes = figure.subplots()
        title = f"{wrong} of {len(pairs)} weights get another weight's moment"
        drawing.stage(axes, len(shown) + 2.4, 4, title, WRONG if wrong else RIGHT)
        for y, text in ((3.6, "address"), (2.7, "moment of\nweight"), (0.7, "weight")):
            label(axes, (0, y), text, GREY, ha="left")
        for address, (weight, moment) in enumerate(shown):
            x, colour = address + 2.9, RIGHT if weight == moment else WRONG
            label(axes, (x, 3.6), f"+{address}", GREY)
            box(axes, (x, 2.7), (0.9, 0.9), str(moment), colour)
            arrow(axes, (x, 2.2), (x, 1.2), colour)
            box(axes, (x, 0.7), (0.9, 0.9), str(weight), TORCH)
        return drawing.finish(
            figure,
            "the kernel pairs each weight with the moment at the same place in memory",
            "Evidence: real. Read from the result of one fused step on the CPU.",
        )
