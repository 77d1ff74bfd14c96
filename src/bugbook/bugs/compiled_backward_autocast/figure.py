"""The dtype of a float32 block's product in each pass."""

from collections.abc import Mapping

import torch

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box, label


def passes(runs: Mapping[str, tuple[torch.dtype, torch.dtype]], device: str) -> Picture:
    with drawing.canvas(0.75 * len(runs) + 0.8) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10, len(runs) + 0.5)
        columns = {5.6: "forward product", 8.8: "backward product"}
        for x, heading in columns.items():
            label(axes, (x, len(runs) + 0.2), heading, GREY)
        for row, (title, dtypes) in enumerate(runs.items()):
            y = len(runs) - row - 0.5
            label(axes, (0, y), title, ha="left")
            arrow(axes, (6.8, y), (7.6, y))
            for x, dtype in zip(columns, dtypes, strict=True):
                colour = RIGHT if dtype == torch.float32 else WRONG
                box(axes, (x, y), (2.4, 0.7), str(dtype).removeprefix("torch."), colour)
        return drawing.finish(
            figure,
            "compiled code behaves as if backward() were called inside autocast",
            f"The dtypes are those of the products that ran, on {device}.",
        )
