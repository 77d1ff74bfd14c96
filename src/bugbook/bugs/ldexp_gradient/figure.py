"""The gradient against the exponent."""

import math

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture


def gradients(exponents: Tensor, *, faulty: Tensor, fix: Tensor) -> Picture:
    with drawing.canvas(4.0) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        above.plot(exponents, fix, color=RIGHT, lw=2, label="fix")
        positive = faulty > 0
        dots = {"color": WRONG, "marker": "o", "markersize": 4.5, "linestyle": "none"}
        above.plot(exponents[positive], faulty[positive], label="faulty", **dots)
        below.plot(exponents[~positive], faulty[~positive].sign(), **dots)
        right = exponents[faulty == fix]
        low, high = int(right.min()), int(right.max())
        for axes in (above, below):
            axes.axvspan(low - 0.5, high + 0.5, color="#F2F2F2", zorder=0)
        kind = str(exponents.dtype).removeprefix("torch.")
        span = f"the powers of two that an {kind} can hold:\nexponents {low} to {high}"
        above.text((low + high) / 2, float(fix.max()), span, ha="center", va="top", color=GREY)
        above.set_yscale("log", base=2)
        above.yaxis.set_major_formatter(lambda value, _: f"2^{math.log2(value):.0f}")
        above.set_yticks([2.0**exponent for exponent in exponents[::10].tolist()])
        above.set(title="The gradient of ldexp(x, exponent) for x", ylabel="gradient")
        above.legend(loc="upper left")
        below.set(
            xlabel="exponent", ylim=(-1.6, 0.6), yticks=(-1, 0), yticklabels=("negative", "zero")
        )
        return drawing.finish(
            figure,
            "the faulty gradient is right only where the power of two is an integer that fits",
            "Evidence: reenacted, on the CPU.",
        )
