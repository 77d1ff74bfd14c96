"""The scalar's route from the caller to the kernel, and what the other routes cost."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.axes import Axes
from torch import Tensor

from bugbook.bugs.heaviside_cpu_scalar.launcher import launch
from bugbook.kernels.arguments import Operand
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box


def routes(scalar: Tensor, *, faulty: Sequence[Operand], fix: Sequence[Operand]) -> Picture:
    """`faulty` and `fix` are the arguments that each version gives the launcher."""
    with drawing.canvas(4.1) as figure:
        left, right = figure.subplots(1, 2)
        _route(left, "Faulty: by pointer", WRONG, scalar, *faulty)
        device = _route(right, "Fix: by value", RIGHT, scalar, *fix)
        return drawing.finish(
            figure,
            "a CPU scalar is refused as a pointer, and reaches the kernel as a number",
            f"Evidence: reenacted, with x on the device {device}.",
        )


def _route(
    axes: Axes, title: str, colour: str, scalar: Tensor, x: Operand, values: Operand
) -> torch.device:
    assert isinstance(x, Tensor)
    drawing.stage(axes, 10, 10, title, colour)
    drawing.region(axes, (0, 7.4), (10, 2.6), "host memory")
    drawing.region(axes, (0, 3.9), (10, 3.0), "arguments")
    drawing.region(axes, (0, 0), (10, 3.4), "the GPU")
    box(axes, (7.3, 8.45), (4.4, 1.2), f"tensor({scalar.item():g})", colour)
    box(axes, (2.5, 5.0), (4.4, 1.3), _argument(x))
    box(axes, (7.3, 5.0), (4.4, 1.3), _argument(values), colour)
    box(axes, (2.4, 1.3), (4.2, 1.5), "x")
    arrow(axes, (4.3, 4.35), (4.3, 2.05))
    if isinstance(values, Tensor):
        arrow(axes, (7.3, 5.65), (7.3, 7.85), colour)
        drawing.label(axes, (7.1, 6.4), "asserts", colour, ha="right")
    else:
        arrow(axes, (7.3, 7.85), (7.3, 5.65), colour)
        drawing.label(axes, (7.5, 6.4), ".item()", colour, ha="left")
    try:
        launch(x, values, x.dtype, x.device)
    except AssertionError:
        box(axes, (7.3, 1.3), (4.4, 1.5), "no kernel is\nlaunched", GREY, color=colour)
    else:
        box(axes, (7.3, 1.3), (4.4, 1.5), "the kernel runs", colour)
        arrow(axes, (7.3, 4.35), (7.3, 2.05), colour)
        arrow(axes, (4.5, 1.3), (5.1, 1.3))
    return x.device


def _argument(operand: Operand) -> str:
    if isinstance(operand, Tensor):
        return "a host pointer" if operand.is_cpu else "a GPU pointer"
    return f"the value {operand:g}"


def requests(counts: Mapping[str, Mapping[str, int]], evidence: str) -> Picture:
    """A bar for each way's count of each kind of request to the GPU."""
    kinds = list(next(iter(counts.values())))
    with drawing.canvas(2.7) as figure:
        panels = figure.subplots(1, len(kinds), sharex=True, sharey=True)
        for axes, kind, colour in zip(panels, kinds, (GREY, WRONG), strict=True):
            bars = axes.barh(list(counts), [way[kind] for way in counts.values()], color=colour)
            axes.bar_label(bars, padding=3)
            axes.set(title=kind, xticks=[])
            axes.margins(x=0.12)
        panels[0].invert_yaxis()
        return drawing.finish(figure, "launches and waits in one call", f"Evidence: {evidence}.")
