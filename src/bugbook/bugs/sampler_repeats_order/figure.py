"""Which samples each rank is given in each epoch."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

Epoch = tuple[int, Sequence[Sequence[int]]]  # the shuffle's seed, and each rank's indices


def shares(loops: Mapping[str, Sequence[Epoch]]) -> Picture:
    with drawing.canvas(1.9 * len(loops) + 0.3) as figure:
        column = figure.subplots(len(loops), squeeze=False)[:, 0]
        for axes, (title, epochs) in zip(column, loops.items(), strict=True):
            _panel(axes, title, epochs)
        return drawing.finish(
            figure,
            "the ranks split one permutation, which changes only when its seed does",
            "The indices are those that the samplers gave. A repeated share is orange.",
        )


def _panel(axes: Axes, title: str, epochs: Sequence[Epoch]) -> None:
    ranks, top = len(epochs[0][1]), len(epochs)
    drawing.stage(axes, 5 + 4 * ranks, top + 1, title)
    label(axes, (3, top + 0.4), "seed + epoch", GREY)
    for rank in range(ranks):
        label(axes, (7 + 4 * rank, top + 0.4), f"rank {rank}", GREY)
    for row, (seed, given) in enumerate(epochs):
        y = top - row - 0.5
        label(axes, (0, y), f"pass {row + 1}", GREY, ha="left")
        box(axes, (3, y), (1.4, 0.75), str(seed), TORCH)
        arrow(axes, (3.8, y), (5.05, y))
        for rank, share in enumerate(given):
            repeated = any(share == earlier[rank] for _, earlier in epochs[:row])
            text = "  ".join(map(str, share))
            box(axes, (7 + 4 * rank, y), (3.7, 0.75), text, WRONG if repeated else RIGHT)
