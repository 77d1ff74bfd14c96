"""What each kept tensor holds on to."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, TORCH, WRONG, Picture, arrow, box

Kept = tuple[list[int], str | None]  # a tensor's values, and the file that holds them


def holders(loops: Mapping[str, Sequence[Kept]]) -> Picture:
    with drawing.canvas(1.6 * len(loops) + 0.3) as figure:
        column = figure.subplots(len(loops), squeeze=False)[:, 0]
        for axes, (title, kept) in zip(column, loops.items(), strict=True):
            _panel(axes, title, kept)
        return drawing.finish(
            figure,
            "each tensor from a worker holds a file open, and its clone holds none",
            "The files are those that Linux lists for this process.",
        )


def _panel(axes: Axes, title: str, kept: Sequence[Kept]) -> None:
    drawing.stage(axes, 16, len(kept), title)
    for row, (values, file) in enumerate(kept):
        y = len(kept) - row - 0.5
        box(axes, (1.2, y), (2.4, 0.75), str(values), TORCH)
        arrow(axes, (2.4, y), (3.2, y))
        if file is None:
            box(axes, (5.2, y), (4, 0.75), "private memory", RIGHT)
        else:
            box(axes, (5.2, y), (4, 0.75), "shared memory", WRONG)
            arrow(axes, (7.2, y), (8, y))
            box(axes, (12, y), (8, 0.75), file, WRONG, fontsize=9)
