"""The gradients that reach the sliced tensor."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, box, label

_MOST = 7  # gradients, and rows of each


def gradients(*, faulty: Sequence[Tensor], fix: Sequence[Tensor]) -> Picture:
    with drawing.canvas(4.4) as figure:
        above, below = figure.subplots(2)
        _panel(above, "x[t]", WRONG, faulty, len(faulty))
        _panel(below, "x.unbind()", RIGHT, fix, len(faulty))
        return drawing.finish(
            figure,
            "each slice sends back a whole gradient, nearly all zeros, and unbind sends one",
            "Evidence: real. What each backward node sent to x, on the CPU. A box is a row.",
        )


def _panel(axes: Axes, name: str, colour: str, sent: Sequence[Tensor], room: int) -> None:
    rows = [gradient.reshape(len(gradient), -1).any(1).tolist() for gradient in sent]
    written, zeros = sum(map(len, rows)), sum(row.count(False) for row in rows)
    height = min(len(rows[0]), _MOST)
    title = f"{name}: {written:,} rows written, {zeros:,} of them zeros"
    drawing.stage(axes, min(max(room, 3), _MOST), height, title, colour)
    for column, filled in enumerate(rows[::-1][:_MOST]):
        for row, used in enumerate(filled[:height]):
            text, ink = (f"step {row}", colour) if used else ("0", "#BBBBBB")
            box(axes, (column + 0.4, height - row - 0.5), (0.76, 0.88), text, ink, size=9.5)
        if column:
            label(axes, (column - 0.1, height / 2), "+", GREY, size=14)
