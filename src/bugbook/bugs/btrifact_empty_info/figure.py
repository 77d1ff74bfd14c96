"""One block of memory, through its two owners."""

from matplotlib.axes import Axes
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_SHOWN = 3
_STAGES = (2.3, 5.7, 9.1)


def recycled_block(marked: Tensor, *, faulty: Tensor, fix: Tensor) -> Picture:
    """`faulty` and `fix` are each version's `info`, allocated where `marked` had been freed."""
    with drawing.canvas(2.9) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10.3, 5, "One block of memory, with two owners")
        headings = (
            "an earlier tensor\nfills it",
            "it is freed,\nand not cleared",
            "lu_factor returns\nit as info",
        )
        for x, heading in zip(_STAGES, headings, strict=True):
            label(axes, (x, 4.45), heading)
        rows = ((2.7, "faulty", "empty", faulty, WRONG), (0.9, "fix", "zeros", fix, RIGHT))
        for y, name, made_by, info, colour in rows:
            label(axes, (0, y), name, colour, ha="left", weight="bold")
            for x, words, shade in zip(
                _STAGES, (marked, marked, info), (TORCH, GREY, colour), strict=True
            ):
                _block(axes, x, y, words, shade)
            for x in _STAGES[:-1]:
                arrow(axes, (x + 1.15, y), (x + 2.25, y))
            label(axes, (_STAGES[0] + 1.7, y + 0.35), "del", GREY)
            label(axes, (_STAGES[1] + 1.7, y + 0.35), made_by, colour)
        return drawing.finish(
            figure,
            "a freed block keeps its marks, and the faulty version returns them as info",
            f"Evidence: reenacted, in really recycled memory on {marked.device}. "
            f"The last {_SHOWN} of {len(marked)} entries.",
        )


def _block(axes: Axes, x: float, y: float, words: Tensor, colour: str) -> None:
    for index, word in enumerate(words[-_SHOWN:].tolist()):
        box(axes, (x + 0.7 * (index - (_SHOWN - 1) / 2), y), (0.7, 0.95), str(word), colour)
