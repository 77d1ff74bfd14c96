"""Which compiled code each call ends in."""

import math
from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_HEADINGS = {
    1.3: "the call asks for",
    5.0: "Dynamo's graph,\nwhich is the key",
    8.7: "the code ran with",
}


def lookups(*, wanted: Sequence[float], graphs: Sequence[str], used: Sequence[float]) -> Picture:
    """For each call: the delta that it asked for, its graph's text, and the delta that it got."""
    count, keys = len(wanted), list(dict.fromkeys(graphs))
    with drawing.canvas(1.2 + 0.6 * count) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10, count + 0.8)
        for x, heading in _HEADINGS.items():
            label(axes, (x, count + 0.4), heading, GREY)
        for index, (want, graph, got) in enumerate(zip(wanted, graphs, used, strict=True)):
            y, key_y = count - index - 0.5, count - graphs.index(graph) - 0.5
            colour = RIGHT if math.isclose(want, got, rel_tol=1e-3) else WRONG
            box(axes, (1.3, y), (2.4, 0.65), f"delta = {want:.4g}", TORCH)
            if key_y == y:
                box(axes, (5, y), (2, 0.65), f"graph {keys.index(graph) + 1}")
            arrow(axes, (2.55, y), (3.95, key_y - 0.1 * (key_y - y)), colour)
            arrow(axes, (6.05, key_y - 0.1 * (key_y - y)), (7.45, y), colour)
            box(axes, (8.7, y), (2.4, 0.65), f"delta = {got:.4g}", colour)
        return drawing.finish(
            figure,
            "calls with different floats share one graph, and so get the same cached code",
            "Evidence: real. The graphs and the deltas come from the cells above.",
        )
