"""One cached copy, and the passes that are handed it."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

# A name, the weight, the value that was used, and whether a gradient was wanted and was possible.
Pass = tuple[str, float, float, bool, bool]


def copies(releases: Mapping[str, Sequence[Pass]]) -> Picture:
    with drawing.canvas(2.3 * len(releases) + 0.3) as figure:
        column = figure.subplots(len(releases), squeeze=False)[:, 0]
        for axes, (release, passes) in zip(column, releases.items(), strict=True):
            _panel(axes, release, passes)
        return drawing.finish(
            figure,
            "every pass in an autocast block gets the copy of the weight that the first one made",
            f"Evidence: real. repro_copies.py, recorded on torch {' and '.join(releases)}.",
        )


def _panel(axes: Axes, release: str, passes: Sequence[Pass]) -> None:
    width = 3 * len(passes)
    drawing.stage(axes, width + 1.5, 5, f"One autocast block on torch {release}")
    for y, row in ((4.3, "float32\nweight"), (2.65, "cache"), (0.8, "forward\npass")):
        label(axes, (0, y), row, GREY, ha="left")
    box(axes, (1.5 + width / 2, 2.65), (width - 0.2, 0.7), f"bfloat16 copy: {passes[0][2]:g}")
    arrow(axes, (3, 3.95), (3, 3))
    label(axes, (3.2, 3.5), "cast once", GREY, ha="left")
    for index, (name, weight, used, wanted, possible) in enumerate(passes):
        x = 3 + 3 * index
        faults = ["no gradient"] * (wanted and not possible) + ["stale"] * (used != weight)
        text = f"{name}: uses {used:g}\n{', '.join(faults) or 'right'}"
        box(axes, (x, 4.3), (2.8, 0.7), f"{weight:g}", TORCH)
        arrow(axes, (x, 2.3), (x, 1.5))
        box(axes, (x, 0.8), (2.8, 1.4), text, WRONG if faults else RIGHT)
