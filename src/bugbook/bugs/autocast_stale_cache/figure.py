"""Whether the gradient gets from the cached copy back to the weight."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label


def paths(releases: Mapping[str, Mapping[str, bool]]) -> Picture:
    """For each release and each grad mode of the first pass, whether the weight was reached."""
    with drawing.canvas(2.2 * len(releases) + 0.3) as figure:
        column = figure.subplots(len(releases), squeeze=False)[:, 0]
        for axes, (release, modes) in zip(column, releases.items(), strict=True):
            drawing.stage(axes, 12, 2 * len(modes), f"One autocast block on torch {release}")
            for row, (mode, reached) in enumerate(reversed(list(modes.items()))):
                _path(axes, 2 * row + 1, mode, reached)
        return drawing.finish(
            figure,
            "a copy that was cast under no_grad passes no gradient back to its weight",
            f"Evidence: real. repro_copies.py, recorded on torch {' and '.join(releases)}.",
        )


def _path(axes: Axes, y: float, mode: str, reached: bool) -> None:
    colour = RIGHT if reached else WRONG
    box(axes, (1, y), (2, 1.3), "float32\nweight", TORCH)
    box(axes, (7.1, y), (2, 1.3), "cached\ncopy", colour)
    box(axes, (11, y), (2, 1.3), "training\npass")
    for left, right, words in ((2, 6.1, f"cast under {mode}"), (8.1, 10, "reused")):
        arrow(axes, (left, y + 0.2), (right, y + 0.2))
        label(axes, ((left + right) / 2, y + 0.5), words, GREY)
    if reached:
        arrow(axes, (10, y - 0.2), (8.1, y - 0.2), colour)
        arrow(axes, (6.1, y - 0.2), (2, y - 0.2), colour)
    label(axes, (4.05, y - 0.5), "gradient" if reached else "no gradient", colour)
