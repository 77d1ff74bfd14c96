"""The smallest step that changes a weight, against the weight's size."""

from collections.abc import Mapping, Sequence

from bugbook.report import drawing, plots
from bugbook.report.drawing import INK, RIGHT, WRONG, Picture, label


def smallest_steps(
    weights: Sequence[float], steps: Sequence[float], rates: Mapping[str, float], device: str
) -> Picture:
    with drawing.canvas(3.8) as figure:
        axes = figure.subplots()
        low, high = min(*steps, *rates.values()) / 3, max(*steps, *rates.values()) * 2
        axes.fill_between(weights, low, steps, color=drawing.tint(WRONG))
        axes.fill_between(weights, steps, high, color=drawing.tint(RIGHT))
        axes.plot(weights, steps, color=WRONG)
        for name, rate in rates.items():
            axes.axhline(rate, color=INK, lw=1, ls="--")
            label(axes, (weights[-1], rate * 1.1), f"{name} ", ha="right", va="bottom")
        label(axes, (weights[0], high / 2), "  the weight moves", RIGHT, ha="left", weight="bold")
        label(axes, (weights[-1], low * 2), "the step is lost  ", WRONG, ha="right", weight="bold")
        plots.scale(axes.xaxis, "weight", log=True)
        plots.scale(axes.yaxis, "step", log=True)
        axes.set(xlim=(weights[0], weights[-1]), ylim=(low, high))
        return drawing.finish(
            figure,
            "the larger a bfloat16 weight is, the larger a step must be to change it",
            f"The line is the smallest step that changed each weight, on {device}.",
        )
