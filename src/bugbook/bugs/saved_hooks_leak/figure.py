"""Who owns whom, once the caller has dropped the output."""

from typing import NamedTuple

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label


class Seen(NamedTuple):
    node: str  # the name of the output's grad_fn
    kept_the_output: bool
    survived: bool


def owners(*, faulty: Seen, fix: Seen) -> Picture:
    with drawing.canvas(3.5) as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "Faulty", faulty)
        _panel(right, "Fix", fix)
        return drawing.finish(
            figure,
            "a pack hook that keeps the output closes a cycle through C++, and detach opens it",
            "Evidence: real. What each hook kept, on the CPU. An arrow means “owns”.",
        )


def _panel(axes: Axes, title: str, seen: Seen) -> None:
    colour, fate = (WRONG, "leaks") if seen.survived else (RIGHT, "is freed")
    drawing.stage(axes, 10, 10, f"{title}: the output {fate}", colour)
    drawing.region(axes, (0, 6), (10, 4), "Python")
    drawing.region(axes, (0, 0), (10, 5.4), "")
    label(axes, (5, 0.8), "C++, where gc does not look", GREY)
    box(axes, (2.4, 7.6), (4, 1.7), "output", TORCH)
    box(axes, (2.4, 3), (4, 1.7), seen.node, size=9)
    box(axes, (7.6, 3), (4, 1.7), "SavedVariable", size=9)
    arrow(axes, (2.4, 6.75), (2.4, 3.85), colour)
    arrow(axes, (4.4, 3), (5.6, 3), colour)
    if seen.kept_the_output:
        arrow(axes, (7.6, 3.85), (4.4, 7.6), colour, bend=0.4)
        label(axes, (8, 8.2), "the hook kept\nthe output", colour, size=9.5)
    else:
        box(axes, (7.6, 7.6), (4, 1.7), "another\ntensor", colour, size=9.5)
        arrow(axes, (7.6, 3.85), (7.6, 6.75), colour)
