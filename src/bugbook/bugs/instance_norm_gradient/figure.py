"""A channels_last gradient, and the channel that the kernel takes each of its elements for."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, OTHER, RIGHT, TORCH, Picture, arrow, box, label

_COLOURS = (TORCH, RIGHT, OTHER)


def misread(sent: Tensor, returned: Tensor) -> Picture:
    """Both are one image, and `sent` is dense, with no value twice."""
    count, pixels = sent.numel(), sent[0, 0].numel()
    given, memory, back = (
        tensor.flatten().round().tolist()
        for tensor in (sent, sent.as_strided([count], [1]), returned)
    )
    colours = {value: _COLOURS[at // pixels % len(_COLOURS)] for at, value in enumerate(given)}
    with drawing.canvas(3.6) as figure:
        axes = figure.subplots()
        drawing.stage(axes, count + 2.4, 8.4, "Each colour is a channel of the output's gradient")
        for y, name, values in (
            (7, "output's\ngradient", given),
            (4, "in memory", memory),
            (1.4, "input's\ngradient", back),
        ):
            label(axes, (0, y), name, GREY, ha="left")
            for at, value in enumerate(values):
                box(axes, (_x(at), y), (0.9, 1), f"{value:g}", colours[value])
        for at, value in enumerate(memory):
            arrow(axes, (_x(given.index(value)), 6.5), (_x(at), 4.5), colours[value])
            arrow(axes, (_x(at), 3.5), (_x(back.index(value)), 1.9), colours[value])
        _name_channels(axes, range(0, count, pixels), pixels)
        return drawing.finish(
            figure,
            "the kernel reads a channels_last gradient as if it held one channel after another",
            "The values are those that the backward pass was given and returned, on the CPU.",
        )


def _x(at: float) -> float:
    return 2.9 + at


def _name_channels(axes: Axes, starts: Sequence[int], pixels: int) -> None:
    for channel, start in enumerate(starts, 1):
        for line, text in ((7.7, 8.1), (0.7, 0.25)):
            axes.plot([_x(start - 0.4), _x(start + pixels - 0.6)], [line, line], color=GREY, lw=1)
            label(axes, (_x(start + (pixels - 1) / 2), text), f"channel {channel}", GREY)
