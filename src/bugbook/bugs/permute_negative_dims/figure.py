"""The stray writes beside the block."""

from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label

_MARGIN = 0.2  # of the row's width


def stray_writes(*, fresh: Sequence[int], faulty: Sequence[int], fix: Sequence[int]) -> Picture:
    """Each row is a vector's words, after as many words from before its start."""
    length, width = len(fresh) // 2, 1 / len(fresh)
    strays = sum(a != b for a, b in zip(fresh[:length], faulty, strict=False))
    rows = (
        ("from calloc", fresh, GREY),
        ("after faulty", faulty, WRONG),
        ("after fix", fix, RIGHT),
    )
    with drawing.canvas(3.5) as figure:
        axes = figure.subplots()
        title = f"{strays} of the {length} writes land before the vector"
        drawing.stage(axes, _MARGIN + 1, 6, title)
        label(axes, (_MARGIN + 0.25, 5.7), "not ours", WRONG, weight="bold")
        label(axes, (_MARGIN + 0.75, 5.7), "the vector", TORCH, weight="bold")
        for column in range(len(fresh)):
            index, x = column - length, _MARGIN + (column + 0.5) * width
            if index == -1:
                label(axes, (x, 4.85), "size, read\nby free()" if length < 4 else "size", WRONG)
            label(axes, (x, 4.0), f"[{index}]", family="monospace")
            for row, (_, words, colour) in enumerate(rows):
                changed = words[column] != fresh[column]
                text = "?" if index < -1 and not changed else str(words[column])
                font = {"weight": "bold", "size": 13} if changed else {"color": GREY}
                shade = colour if changed else GREY
                box(axes, (x, 3.1 - 1.2 * row), (0.94 * width, 0.95), text, shade, **font)
        for row, (name, _, colour) in enumerate(rows):
            label(axes, (0, 3.1 - 1.2 * row), name, colour, ha="left", weight="bold")
        axes.vlines(_MARGIN + 0.5, 0.1, 6, color=drawing.INK, lw=2)
        return drawing.finish(
            figure,
            "the faulty loop writes the words before the vector, and not the vector itself",
            "Evidence: reenacted, on a copy of a real block's eight-byte words. Coloured words "
            "changed. The size includes the allocator's flags, and ? is another block's data.",
        )
