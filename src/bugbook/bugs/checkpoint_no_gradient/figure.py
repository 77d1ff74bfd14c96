"""How far back the gradient gets, and how far each layer moves."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box, label

Distances = Mapping[str, float | None]  # by layer; None for a frozen one


def reach(runs: Mapping[str, Distances], device: str) -> Picture:
    with drawing.canvas(1.3 * len(runs) + 0.4) as figure:
        column = figure.subplots(len(runs), squeeze=False)[:, 0]
        for axes, (title, layers) in zip(column, runs.items(), strict=True):
            _panel(axes, title, layers)
        return drawing.finish(
            figure,
            "after a frozen embedding, the gradient stops short of every reentrant checkpoint",
            f"Each number is the norm of a layer's change in training, on {device}. "
            "Grey arrows are the forward pass, and green ones the gradient.",
        )


def _panel(axes: Axes, title: str, layers: Distances) -> None:
    drawing.stage(axes, 3 * len(layers) - 0.8, 2, title)
    for index, (name, distance) in enumerate(layers.items()):
        x = 1.1 + 3 * index
        if distance is None:
            state, colour = "frozen", GREY
        else:
            state, colour = (f"moved {distance:.1f}", RIGHT) if distance else ("never moved", WRONG)
        box(axes, (x, 1), (2.2, 1.6), f"{name}\n{state}", colour, fontsize=9.5)
        if index < len(layers) - 1:
            arrow(axes, (x + 1.1, 1.35), (x + 1.9, 1.35))
            if distance:
                arrow(axes, (x + 1.9, 0.65), (x + 1.1, 0.65), RIGHT)
            elif distance is not None:
                label(axes, (x + 1.5, 0.65), "×", WRONG, fontsize=15)
