"""The stray writes beside the block."""

from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label

_MARGIN = 1.0  # in word widths


def stray_writes(*, fresh: Sequence[int], faulty: Sequence[int], fix: Sequence[int]) -> Picture:
    """Each row is a vector's words, after as many words from before its start."""
    length = len(fresh) // 2
    rows = (
        ("from calloc", fresh, GREY),
        ("after faulty", faulty, WRONG),
        ("after fix", fix, RIGHT),
    )
    with drawing.canvas(3.7) as figure:
        axes = figure.subplots()
        drawing.stage(axes, _MARGIN + len(fresh), 5.6, "Eight-byte words of the heap")
        for column in range(len(fresh)):
            index, x = column - length, _MARGIN + column + 0.5
            owner = {-1: "our block's size and\nflags, which free() reads"}.get(
                index, "the block before"
            )
            label(
                axes, (x, 5.0), owner if index < 0 else "our vector", WRONG if index < 0 else TORCH
            )
            label(axes, (x, 4.1), f"inverse[{index}]", family="monospace")
            for row, (_, words, colour) in enumerate(rows):
                changed = words[column] != fresh[column]
                text = "its data" if index < -1 and not changed else str(words[column])
                font = {"weight": "bold", "size": 13} if changed else {"color": GREY}
                box(
                    axes,
                    (x, 3.15 - 1.2 * row),
                    (0.96, 0.95),
                    text,
                    colour if changed else GREY,
                    **font,
                )
        for row, (name, _, colour) in enumerate(rows):
            label(axes, (0, 3.15 - 1.2 * row), name, colour, ha="left", weight="bold")
        axes.vlines(_MARGIN + length, 0.1, 5.5, color=drawing.INK, lw=2)
        return drawing.finish(
            figure,
            "the faulty loop writes the two words before the vector, and not the vector itself",
            "Evidence: reenacted, on a copy of a real block's words. Coloured words changed.",
        )
