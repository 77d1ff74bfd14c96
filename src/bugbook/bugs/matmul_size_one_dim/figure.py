"""How often the weight is read."""

import math

from matplotlib.axes import Axes

from bugbook.measure.operators import Product
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label


def weight_passes(*, faulty: Product, fix: Product) -> Picture:
    with drawing.canvas(3.6) as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "Faulty", WRONG, faulty)
        _panel(right, "Fix", RIGHT, fix)
        return drawing.finish(
            figure,
            "bmm goes through the whole weight for every row, and mm once for them all",
            "Evidence: reenacted. The operator and its shapes, as the profiler saw them.",
        )


def _panel(axes: Axes, title: str, colour: str, product: Product) -> None:
    *batch, rows, _ = product.left
    count = math.prod(batch)
    shapes = f"{product.name}({list(product.left)}, {list(product.right)})"
    drawing.stage(axes, 10, count * rows + 0.8, f"{title}: {shapes}", colour)
    for index in range(count):
        middle = (count - index - 0.5) * rows + 0.8
        for row in range(rows):
            y = middle + 0.7 * ((rows - 1) / 2 - row)
            box(axes, (1.9, y), (3.6, 0.7), f"row {index * rows + row} of x", TORCH)
        label(axes, (4.4, middle), "×", size=15)
        box(axes, (7.3, middle), (4.4, 0.7 * rows), "the whole weight", colour)
    label(axes, (5, 0.3), f"passes over the weight: {count}", GREY if count == 1 else colour)
