"""The pieces, their flags, and what the output holds after each."""

from collections.abc import Sequence

from bugbook.bugs.mean_split_reduction.pieces import Piece
from bugbook.measure import units
from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_MOST_ROWS = 8


def passes(pieces: Sequence[Piece], *, faulty: Sequence[float], fix: Sequence[float]) -> Picture:
    """`faulty` and `fix` are the output's values after each piece. A long list loses its middle."""
    count, rows = sum(piece.source.numel() for piece in pieces), list(range(len(pieces)))
    if len(rows) > _MOST_ROWS:
        rows = [*rows[:3], -1, *rows[-3:]]
    with drawing.canvas(1.4 + 0.65 * len(rows)) as figure:
        axes = figure.subplots()
        title = f"The mean of N = {count:,} ones comes out as {faulty[-1]:.3g}"
        drawing.stage(axes, 10, len(rows) + 0.9, title)
        columns = ((5.2, "faulty", faulty, WRONG), (8.47, "fix", fix, RIGHT))
        for x, name, _, colour in columns:
            label(axes, (x, len(rows) + 0.4), f"the output, {name}", colour, weight="bold")
        for row, index in enumerate(rows):
            y = len(rows) - row - 0.5
            if index < 0:
                label(axes, (5, y), f"{len(pieces) - len(rows) + 1} more pieces", GREY)
                continue
            source = pieces[index].source
            extent = f"piece {index + 1}, {units.size(source.nbytes)}\n{source.numel():,} ones"
            box(axes, (1.7, y), (3.3, 0.86), extent, TORCH, size=10)
            for x, _, values, colour in columns:
                value, before = values[index], values[index - 1] if index else 0
                step = f"{_number(before)} + piece"
                step = step if value > 1 else f"({step}) ÷ N"
                box(axes, (x, y), (3.15, 0.7), f"{step}\n= {_number(value)}", colour, size=9.5)
                if row < len(rows) - 1:
                    arrow(axes, (x, y - 0.32), (x, y - 0.68), colour)
        return drawing.finish(
            figure,
            "the pieces of a mean, and the output after each, faulty and fixed",
            "Evidence: reenacted, with the true size and limit.",
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value > 1 else f"{value:.3g}"


def launches_per_input(result: Result) -> list[int]:
    """How many kernels a recorded run launched after each allocation of a gibibyte or more."""
    counts: list[int] = []
    for event in result.events:
        if event.kind == "allocate" and event.size >= 2**30:
            counts.append(0)
        elif event.kind == "launch":
            counts[-1] += 1
    return counts
