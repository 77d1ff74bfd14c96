"""Which of the parent's pages a worker copies."""

import mmap
from collections.abc import Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, TORCH, WRONG, Picture, box, label

_COLUMNS, _MOST_ROWS = 16, 10


def copied_pages(items: Sequence[object], reads: dict[str, Sequence[int]]) -> Picture:
    """`reads` has, for each panel, the indices that are read."""
    page_of = [id(item) // mmap.PAGESIZE for item in items]
    with drawing.canvas(4.2) as figure:
        grid = figure.add_gridspec(2, len(reads), height_ratios=(1, 2.8))
        _layout(figure.add_subplot(grid[0, :]), len(items) / len(set(page_of)))
        for column, (title, indices) in enumerate(reads.items()):
            _pages(figure.add_subplot(grid[1, column]), title, page_of, indices)
        return drawing.finish(
            figure,
            "reading an object writes its reference count, and so copies its whole page",
            "Evidence: reenacted. Each square is a page, from the objects' real addresses.\n"
            "Orange pages hold an object that was read, and grey ones are still shared.",
        )


def _layout(axes: Axes, per_page: float) -> None:
    drawing.stage(axes, 20, 3, f"One page holds about {per_page:.0f} of these objects")
    for left, colour in ((0, GREY), (6.2, WRONG), (12.4, GREY)):
        box(axes, (left + 1, 2), (2, 1.3), "count", colour)
        box(axes, (left + 4, 2), (4, 1.3), "contents", TORCH if colour == WRONG else GREY)
    label(axes, (19.3, 2), "…")
    label(axes, (7.2, 0.7), "written", WRONG)
    label(axes, (10.2, 0.7), "read", TORCH)


def _pages(axes: Axes, title: str, page_of: list[int], indices: Sequence[int]) -> None:
    pages, copied = sorted(set(page_of)), {page_of[index] for index in indices}
    shown = pages[:: -(-len(pages) // (_COLUMNS * _MOST_ROWS))]
    rows = -(-len(shown) // _COLUMNS)
    drawing.stage(axes, _COLUMNS, rows + 3, title)
    for place, page in enumerate(shown):
        row, column = divmod(place, _COLUMNS)
        centre = (column + 0.5, rows + 2.5 - row)
        box(axes, centre, (0.72, 0.72), colour=WRONG if page in copied else "#BBBBBB")
    words = f"{len(set(indices)) / len(page_of):.0%} of the objects read\n"
    words += f"{len(copied)} of {len(pages)} pages copied"
    label(axes, (_COLUMNS / 2, 1.3), words + f" ({len(shown)} drawn)" * (shown != pages), WRONG)
