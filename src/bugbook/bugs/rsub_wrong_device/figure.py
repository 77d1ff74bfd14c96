"""Where a real build put its allocations and launches."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box

_COLUMNS = {0: 1, 1: 3.1}


def launches(*results: Result, statements: Sequence[str]) -> Picture:
    """One panel per recorded run. `statements` names the lines that launch, in order."""
    with drawing.canvas(4.4) as figure:
        panels = figure.subplots(1, len(results), squeeze=False)[0]
        for axes, result in zip(panels, results, strict=True):
            _timeline(axes, result, statements)
        return drawing.finish(
            figure,
            "each allocation and launch of the repro, on the device where it happened",
            "Evidence: dry-gpu. Requests to the CUDA runtime, from top to bottom in time. "
            "One allocation serves many small tensors.",
        )


def _timeline(axes: Axes, result: Result, statements: Sequence[str]) -> None:
    events = [event for event in result.events if event.kind in ("allocate", "launch")]
    home = events[0].device if events else 1  # x is allocated first
    strays = any(event.device != home for event in events)
    height = 1.1 + max(len(events), 5)
    title = f"{result.release}: {result.verdict}"
    drawing.stage(axes, 4.1, height, title, WRONG if strays else RIGHT)
    drawing.region(axes, (0, 0), (2, height), "cuda:0\n(current)")
    drawing.region(axes, (2.1, 0), (2, height), f"cuda:{home}\n(holds x)")
    names = iter(statements)
    for place, event in enumerate(events):
        x, y = _COLUMNS[event.device], height - 1.5 - place
        if event.kind == "launch":
            text = f"launch\n{next(names, 'a kernel')}"
        else:
            text = "allocate\nthe result" if place else "allocate x"
        colour = WRONG if event.device != home else RIGHT if place > 1 else GREY
        box(axes, (x, y), (1.85, 0.82), text, colour, size=10)
        if event.kind == "launch" and event.device != home:
            drawing.label(axes, (3.3, y), "reads x\nfrom here", WRONG)
            arrow(axes, (x + 0.92, y), (2.7, y), WRONG)
