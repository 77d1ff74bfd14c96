"""The pieces, their flags, and what the output holds after each."""

from collections.abc import Sequence

from bugbook.bugs.mean_split_reduction.pieces import Piece
from bugbook.measure import units
from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_MARGIN = 0.62  # in piece widths


def passes(pieces: Sequence[Piece], *, faulty: Sequence[float], fix: Sequence[float]) -> Picture:
    """`faulty` and `fix` are the output's values after each piece."""
    count = sum(piece.source.numel() for piece in pieces)
    with drawing.canvas(3.9) as figure:
        axes = figure.subplots()
        title = f"The mean of N = {count:,} ones, in {len(pieces)} launches"
        drawing.stage(axes, _MARGIN + len(pieces), 8, title)
        label(axes, (0, 7.1), "input", ha="left")
        label(axes, (0, 5.45), "flags", ha="left")
        centres = [_MARGIN + index + 0.5 for index in range(len(pieces))]
        for x, piece in zip(centres, pieces, strict=True):
            extent = f"{piece.source.numel():,} ones\n{units.size(piece.source.nbytes)}"
            box(axes, (x, 7.1), (1, 1.6), extent, TORCH)
            for y, name in ((5.75, "accumulate"), (5.15, "final")):
                raised = getattr(piece, name)
                font = {"weight": "bold"} if raised else {"color": GREY}
                label(axes, (x, y), f"{name} = {raised:d}", **font)
        for y, name, values, colour in ((3.3, "faulty", faulty, WRONG), (1.0, "fix", fix, RIGHT)):
            label(axes, (0, y), f"output,\n{name}", colour, ha="left", weight="bold")
            for x, value in zip(centres, values, strict=True):
                text = f"{value:,.0f}" if value > 1 else f"{value:.4g}"
                kind = "(a raw sum)" if value > 1 else "(after ÷ N)"
                box(axes, (x, y), (0.76, 1.6), f"{text}\n{kind}", colour)
                if x != centres[-1]:
                    arrow(axes, (x + 0.38, y), (x + 0.62, y), colour)
        return drawing.finish(
            figure,
            "four pieces with their two flags, and the output after each, faulty and fixed",
            "Evidence: reenacted. The true size and limit, on a meta tensor, which has no data.",
        )


def launches_per_input(result: Result) -> list[int]:
    """How many kernels a recorded run launched after each allocation of a gibibyte or more."""
    counts: list[int] = []
    for event in result.events:
        if event.kind == "allocate" and event.size >= 2**30:
            counts.append(0)
        elif event.kind == "launch":
            counts[-1] += 1
    return counts
