"""Where a real build put its allocations and launches."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box

_LANES = {0: 3.15, 1: 0.95}


def launches(*results: Result, statements: Sequence[str]) -> Picture:
    """One panel per recorded run. `statements` names the lines that launch, in order."""
    with drawing.canvas(2.5 * len(results)) as figure:
        for axes, result in zip(figure.subplots(len(results)), results, strict=True):
            _timeline(axes, result, statements)
        return drawing.finish(
            figure,
            "each allocation and launch of the repro, on the device where it happened",
            "Evidence: dry-gpu. Requests to the CUDA runtime, left to right in time. "
            "One allocation serves many small tensors.",
        )


def _timeline(axes: Axes, result: Result, statements: Sequence[str]) -> None:
    events = [event for event in result.events if event.kind in ("allocate", "launch")]
    home = events[0].device  # x is allocated first
    strays = any(event.device != home for event in events)
    width = 1.5 + 2.1 * max(len(events), 5)
    title = f"torch {result.release}: {result.verdict}"
    drawing.stage(axes, width, 4.2, title, WRONG if strays else RIGHT)
    drawing.region(axes, (0, 2.2), (width, 1.9), "cuda:0\n(current)")
    drawing.region(axes, (0, 0), (width, 1.9), f"cuda:{home}\n(holds x)")
    names = iter(statements)
    for place, event in enumerate(events):
        x, y = 2.45 + 2.1 * place, _LANES[event.device]
        if event.kind == "launch":
            text = f"launch\n{next(names)}"
        else:
            text = "allocate\nthe result" if place else "allocate\nx"
        colour = WRONG if event.device != home else RIGHT if place > 1 else GREY
        box(axes, (x, y), (1.9, 1.25), text, colour, size=9.5)
        if event.kind == "launch" and event.device != home:
            drawing.label(
                axes, (x, 0.8), f"x's address, which\ncuda:{event.device} cannot read", WRONG
            )
            arrow(axes, (x, 1.35), (x, y - 0.63), WRONG)
