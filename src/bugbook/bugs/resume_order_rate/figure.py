"""The rate that the optimizer holds, and the one that the scheduler reports, line by line."""

from collections.abc import Mapping, Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box, label

Stage = tuple[str, float, float | None]  # what ran, the optimizer's rate, and the scheduler's


def orders(traces: Mapping[str, Sequence[Stage]], saved: float) -> Picture:
    with drawing.canvas(2.0 * len(traces) + 0.3) as figure:
        column = figure.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, stages) in zip(column, traces.items(), strict=True):
            drawing.stage(axes, 3 * len(stages) + 2.4, 3, title)
            for y, row in ((1.6, 'group["lr"]'), (0.5, "get_last_lr()")):
                label(axes, (0, y), row, GREY, ha="left")
            for index, (name, *rates) in enumerate(stages):
                x = 3.9 + 3 * index
                label(axes, (x, 2.55), name)
                if index:
                    arrow(axes, (x - 1.9, 1.6), (x - 1.1, 1.6))
                for y, rate in zip((1.6, 0.5), rates, strict=True):
                    if rate is not None:
                        other = WRONG if index == len(stages) - 1 else GREY
                        box(
                            axes,
                            (x, y),
                            (2.1, 0.8),
                            f"{rate:.3g}",
                            RIGHT if rate == saved else other,
                        )
        return drawing.finish(
            figure,
            "the optimizer's rate and the scheduler's record of it, after each line of a resume",
            f"Each rate was read after that line. The checkpoint's, in green, is {saved:.3g}.",
        )
