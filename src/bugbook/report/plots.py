"""Line plots, in which a curve's name gives it the same look in every notebook."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from bugbook.core.errors import unknown
from bugbook.measure import units
from bugbook.report import drawing
from bugbook.report.drawing import Picture

Curve = Sequence[float] | Mapping[Any, float]  # a sequence is plotted against its positions

# Hollow markers of different sizes stay visible where curves coincide.
_ROLES = {
    "fix": (drawing.RIGHT, "o", 10),
    "torch": (drawing.TORCH, "s", 7),
    "workaround": (drawing.OTHER, "^", 5),
    "faulty": (drawing.WRONG, "x", 8),
}
_SPARE = ((drawing.INK, "v", 6), ("#E69F00", "D", 4), ("#56B4E9", "+", 8), (drawing.GREY, "*", 6))
_MOST_MARKERS = 16
_UNITS: dict[str, Callable[[float], str]] = {
    "": lambda value: f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}",
    "seconds": lambda value: units.duration(value) if value else "0",
    "bytes": units.size,
    "times": lambda ratio: f"{ratio:,g}×" if ratio >= 1 or not ratio else f"1/{1 / ratio:,g}×",
}


def role(name: str) -> str:
    """The first word of a curve's name, such as "fix"."""
    return name.replace(":", " ").replace(",", " ").strip().partition(" ")[0]


def label(name: str) -> str:
    """The name for a legend: "our fix", since a reader would take "fix" for upstream's."""
    return f"our {name}" if role(name) == "fix" else name


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Choose each curve's colour and marker. The first of each role gets that role's."""
    free, chosen, others = dict(_ROLES), {}, 0
    for name in names:
        if not (look := free.pop(role(name), None)):
            look, others = _SPARE[others % len(_SPARE)], others + 1
        chosen[name] = dict(zip(("color", "marker", "markersize"), look, strict=True))
        chosen[name] |= {"label": label(name), "markerfacecolor": "none"}
    return chosen


def scale(axis: Axis, title: str, unit: str = "", *, log: bool = False) -> None:
    """Label an axis and place its ticks, after plotting. Bytes get theirs at powers of two."""
    if unit not in _UNITS:
        raise unknown("unit", unit, filter(None, _UNITS))
    axes: Any = axis.axes
    name = "x" if axis is axes.xaxis else "y"
    axes.set(**{f"{name}label": title})
    axes.grid(visible=True)
    low, high = axis.get_data_interval()
    if log:
        base = 2 if unit in ("bytes", "times") or 0 < high < 200 * low else 10
        getattr(axes, f"set_{name}scale")("log", base=base)
        axis.set_major_locator(ticker.LogLocator(10 if unit == "seconds" else base, numticks=6))
        if unit == "seconds" and high < 100 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        if unit in ("seconds", "bytes") and high < 4 * low:  # so that there are several ticks
            getattr(axes, f"set_{name}lim")(low / 2.1, high * 2.1)
        if unit == "times":  # with a tick at 1
            step = math.ceil(math.log2(max(high / low, 2)) / 4)
            axis.set_major_locator(ticker.FixedLocator([2.0 ** (step * n) for n in range(-9, 10)]))
        axis.set_minor_locator(ticker.NullLocator())
    elif unit:
        getattr(axes, f"set_{name}lim")(-0.04 * high, 1.08 * high or 1)
        if unit == "bytes":
            axis.set_major_locator(ticker.MultipleLocator(2 ** int(high / 6).bit_length()))
    elif float(low).is_integer() and float(high).is_integer() and name == "x":
        axis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _UNITS[unit](value)))


def legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    longest = max(map(len, names))
    columns = len(names) if sum(len(name) + 8 for name in names) < 84 else 2 if longest < 36 else 1
    figure.legend(handles, names, loc="outside upper left", ncols=columns, columnspacing=1.2)


def lines(
    curves: Mapping[str, Curve], x: str, y: str, unit: str, log: str, evidence: str
) -> Picture:
    points = {
        name: [
            (float(a), float(b)) for a, b in (c.items() if isinstance(c, Mapping) else enumerate(c))
        ]
        for name, c in curves.items()
    }
    peaks = {name: max(value for _, value in pairs) for name, pairs in points.items()}
    with drawing.canvas(3.5) as figure:
        axes = figure.subplots()
        for name, style in styles(curves).items():
            many = len(points[name]) > _MOST_MARKERS
            axes.plot(*zip(*points[name], strict=True), **style, markevery=0.12 if many else None)
        scale(axes.xaxis, x, log="x" in log)
        scale(axes.yaxis, y, unit, log="y" in log)
        legend(figure, axes)
        return drawing.finish(figure, f"{y} against {x}", evidence, unit=unit, peaks=peaks)
