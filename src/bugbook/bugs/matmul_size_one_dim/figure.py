"""How often the weight is read."""

import math

from matplotlib.axes import Axes

from bugbook.measure.operators import Product
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label

_MOST_ROWS = 6


def weight_passes(*, faulty: Product, fix: Product) -> Picture:
    with drawing.canvas(3.6) as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "Faulty", WRONG, faulty)
        _panel(right, "Fix", RIGHT, fix)
        return drawing.finish(
            figure,
            "bmm goes through the whole weight for every row, and mm once for them all",
            "Evidence: reenacted. Each way's operator and shapes, as the profiler saw them.",
        )


def _panel(axes: Axes, title: str, colour: str, product: Product) -> None:
    *batch, rows, _ = product.left
    count = math.prod(batch)
    drawn = min(count, _MOST_ROWS)
    each = min(rows, max(_MOST_ROWS // drawn, 1))
    drawing.stage(axes, 10, drawn * each + 1.6, f"{title}: {product.name}", colour)
    for index in range(drawn):
        middle = (drawn - index - 0.5) * each + 1.6
        for row in range(each):
            y = middle + 0.7 * ((each - 1) / 2 - row)
            box(axes, (1.4, y), (2.6, 0.7), f"row {index * rows + row}", TORCH)
        label(axes, (3.3, middle), "×", size=15)
        box(axes, (6.8, middle), (5.8, 0.7), "the whole weight", colour)
    if left_out := count * rows - drawn * each:
        label(axes, (1.4, 1.35), f"{left_out} more", GREY)
    shapes = f"{list(product.left)} @ {list(product.right)}"
    label(axes, (5, 0.5), f"{shapes}\npasses over the weight: {count}", colour)
