"""The gradient against the exponent."""

import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, WRONG, Picture


def gradients(exponents: Tensor, *, faulty: Tensor, fix: Tensor) -> Picture:
    right = exponents[(faulty == fix) & (fix > 0)].tolist()  # float32 may underflow to 0 too
    kind = str(exponents.dtype).removeprefix("torch.")
    title = f"With these {kind} exponents it is never right"
    if len(right) == len(exponents):
        title = f"With these {kind} exponents it is always right"
    elif right:
        title = f"With these {kind} exponents it is right from {min(right)} to {max(right)}"
    with drawing.canvas(4.0) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        above.plot(exponents, torch.log2(fix), color=RIGHT, lw=2, label="the right gradient")
        positive = faulty > 0
        dots = {"color": WRONG, "marker": "o", "markersize": 4, "linestyle": "none"}
        powers = torch.log2(faulty[positive])
        above.plot(exponents[positive], powers, label="the integer power", **dots)
        below.plot(exponents[~positive], faulty[~positive].sign(), **dots)
        for axes in (above, below) if right else ():
            axes.axvspan(min(right) - 0.5, max(right) + 0.5, color="#F2F2F2", zorder=0)
        for axis in (above.yaxis, below.xaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
        above.yaxis.set_major_formatter("2^{x:.0f}")
        above.set(title=title, ylabel="gradient for x")
        above.legend(loc="upper left")
        below.set(
            xlabel="exponent", ylim=(-1.6, 0.6), yticks=(-1, 0), yticklabels=("negative", "zero")
        )
        return drawing.finish(
            figure,
            "the faulty gradient is right only where the power of two is an integer that fits",
            "Evidence: reenacted. The old formula, evaluated on the CPU.",
        )
