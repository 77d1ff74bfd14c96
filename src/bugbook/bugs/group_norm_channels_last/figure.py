"""The subtraction that gives the variance, digit by digit."""

from collections.abc import Mapping

from bugbook.report import drawing
from bugbook.report.drawing import GREY, INK, RIGHT, WRONG, Picture, label

_ROWS = ("E[x²]", "− E[x]²", "variance")


def subtraction(columns: Mapping[str, tuple[float, float]]) -> Picture:
    """Each column has E[x²] and E[x]². Digits that differ from the first column's are marked."""
    numbers = [[f"{v:.4f}" for v in (a, b, a - b)] for a, b in columns.values()]
    width = max(len(number) for column in numbers for number in column)
    with drawing.canvas(2.5) as figure:
        axes = figure.subplots()
        title = f"A variance of {float(numbers[0][2]):.2f} comes out as {float(numbers[-1][2]):.2f}"
        drawing.stage(axes, 6 + len(columns) * (width + 3), 4, title)
        for row, name in enumerate(_ROWS):
            label(axes, (0, 2.5 - row), name, GREY, ha="left")
        for index, (name, column) in enumerate(zip(columns, numbers, strict=True)):
            left = 8 + index * (width + 3)
            label(axes, (left + (width - 1) / 2, 3.5), name, INK)
            axes.plot([left - 0.5, left + width - 0.5], [1, 1], color=GREY, lw=1)
            for row, (number, exact) in enumerate(zip(column, numbers[0], strict=True)):
                text = number.rjust(width)
                same = sum(exact.rjust(width).startswith(text[: n + 1]) for n in range(width))
                for place, digit in enumerate(text):
                    colour, weight = (RIGHT, "normal") if place < same else (WRONG, "bold")
                    label(axes, (left + place, 2.5 - row), digit, colour, size=13, weight=weight)
        return drawing.finish(
            figure,
            "the right digits of two large numbers cancel, and the wrong ones are left",
            "Evidence: reenacted. The kernel's formula. Bold from the first wrong digit on.",
        )
