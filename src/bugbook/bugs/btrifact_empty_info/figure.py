"""One block of memory, through its two owners."""

from matplotlib.axes import Axes
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_SHOWN = 4
_STAGES = (2.55, 5.75, 8.95)


def recycled_block(marked: Tensor, *, faulty: Tensor, fix: Tensor) -> Picture:
    """`faulty` and `fix` are each version's `info`, allocated where `marked` had been freed."""
    with drawing.canvas(3.3) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10.3, 5, "One block, two owners")
        headings = (
            "an earlier tensor\nfills it",
            "it is freed,\nand not cleared",
            "lu_factor returns\nit as info",
        )
        for x, heading in zip(_STAGES, headings, strict=True):
            label(axes, (x, 4.45), heading)
        for y, name, info, colour in ((3.0, "faulty", faulty, WRONG), (1.1, "fix", fix, RIGHT)):
            label(axes, (0, y), name, colour, ha="left", weight="bold")
            for x, words, shade in zip(
                _STAGES, (marked, marked, info), (TORCH, GREY, colour), strict=True
            ):
                _block(axes, x, y, words, shade)
                label(axes, (x, y - 0.7), f"at {info.data_ptr():#x}", GREY, size=8.5)
            for x in _STAGES[:-1]:
                arrow(axes, (x + 1.15, y), (x + 2.05, y))
            label(axes, (_STAGES[0] + 1.6, y + 0.35), "del", GREY)
            label(axes, (_STAGES[1] + 1.6, y + 0.35), "empty" if info.any() else "zeros", colour)
        return drawing.finish(
            figure,
            "a freed block keeps its sevens, and the faulty version returns them as info",
            f"Evidence: reenacted, in really recycled memory on {marked.device}. "
            f"The last {_SHOWN} of {len(marked)} entries.",
        )


def _block(axes: Axes, x: float, y: float, words: Tensor, colour: str) -> None:
    for index, word in enumerate(words[-_SHOWN:].tolist()):
        box(axes, (x + 0.55 * (index - (_SHOWN - 1) / 2), y), (0.55, 0.85), str(word), colour)
