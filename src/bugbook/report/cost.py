"""Plots of time and peak memory against size."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes

from bugbook import drawing, markup
from bugbook.drawing import Picture
from bugbook.measure import units
from bugbook.measure.sweep import Point
from bugbook.report import display

# A candidate's first word gives its colour, so that each role looks the same in every notebook.
_COLOURS = {
    "fix": drawing.RIGHT,
    "torch": drawing.TORCH,
    "workaround": drawing.WORKAROUND,
    "faulty": drawing.WRONG,
}
# Hollow markers of shrinking size stay visible where curves coincide.
_MARKERS = (("o", 11), ("s", 7), ("^", 5), ("x", 5), ("+", 5))


@dataclass(frozen=True)
class Cost:
    curves: Mapping[str, Sequence[Point]]
    hardware: str

    def time(self) -> Picture:
        baseline = next(name for name in self.curves if _role(name) == "torch")
        with drawing.canvas(4.0) as figure:
            absolute, relative = figure.subplots(1, 2)
            for name, points in self.curves.items():
                self._band(absolute, name, [1.0] * len(points))
                self._band(relative, name, [point.median for point in self.curves[baseline]])
            self._frame(absolute, "Time per call", "time")
            self._frame(relative, "Against torch (lower is faster)", "time / torch's time")
            absolute.set_yscale("log")
            absolute.yaxis.set_major_formatter(lambda seconds, _: units.duration(seconds))
            relative.set_yscale("log", base=2)
            low, high = relative.get_ylim()
            relative.set_ylim(min(low, 0.45), max(high, 2.2))
            relative.yaxis.set_major_formatter(_times)
            for axes in (absolute, relative):
                axes.yaxis.set_minor_locator(ticker.NullLocator())
            figure.legend(*absolute.get_legend_handles_labels(), loc="outside upper left", ncols=2)
            repeats = len(self.curves[baseline][0].seconds)
            spread = f"Median of {repeats} timings; bands run from fastest to slowest"
            return self._finish(figure, "time per call against input size", spread)

    def memory(self) -> Picture:
        with drawing.canvas(3.6) as figure:
            axes = figure.subplots()
            for name, points in self.curves.items():
                peaks = [point.peak_bytes for point in points]
                axes.plot([point.input_bytes for point in points], peaks, **self._style(name))
            sizes = [point.input_bytes for point in points]
            axes.plot(sizes, sizes, ":", color=drawing.GREY, label="the input's size", zorder=0)
            self._frame(axes, "Peak memory of one call, its result included", "memory")
            least = min(point.peak_bytes for points in self.curves.values() for point in points)
            if least:
                axes.set_yscale("log", base=32)
            else:
                axes.set_yscale("symlog", base=32, linthresh=1)
                axes.set_ylim(bottom=-0.5)
            axes.yaxis.set_major_formatter(lambda count, _: units.size(count))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
            figure.legend(loc="outside upper left", ncols=2)
            spread = "Exact counts from the allocator, so there is no spread"
            return self._finish(figure, "peak memory against input size", spread)

    def table(self) -> None:
        """The two ends of the plots, in numbers."""
        smallest, *_, largest = (
            units.size(p.input_bytes) for p in next(iter(self.curves.values()))
        )
        header = ["", f"time, {smallest}", f"time, {largest}", f"peak memory, {largest}"]
        rows = [
            (
                markup.escape(name),
                units.duration(first.median),
                units.duration(last.median),
                units.size(last.peak_bytes),
            )
            for name, (first, *_, last) in self.curves.items()
        ]
        display.note(f"{markup.table(header, rows)}\n\nMeasured on {markup.escape(self.hardware)}.")

    def _band(self, axes: Axes, name: str, units_of: Sequence[float]) -> None:
        pairs = list(zip(self.curves[name], units_of, strict=True))
        sizes, style = [point.input_bytes for point, _ in pairs], self._style(name)
        axes.plot(sizes, [point.median / unit for point, unit in pairs], **style)
        low, high = ([pick(p.seconds) / unit for p, unit in pairs] for pick in (min, max))
        axes.fill_between(sizes, low, high, color=style["color"], alpha=0.15, lw=0)

    def _style(self, name: str) -> dict[str, Any]:
        earlier = list(itertools.takewhile(lambda other: other != name, self.curves))
        marker, size = _MARKERS[len(earlier) % len(_MARKERS)]
        return {
            "label": name,
            "color": _COLOURS.get(_role(name), drawing.OTHER),
            "linestyle": "--" if _role(name) in map(_role, earlier) else "-",
            "marker": marker,
            "markersize": size,
            "markerfacecolor": "none",
        }

    @staticmethod
    def _frame(axes: Axes, title: str, quantity: str) -> None:
        axes.set(title=title, xlabel="input size", ylabel=quantity)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(ticker.LogLocator(base=2, numticks=6))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter(lambda count, _: units.size(count))
        axes.grid()

    def _finish(self, figure: Any, alt: str, spread: str) -> Picture:
        points = {name: list(map(dataclasses.asdict, ps)) for name, ps in self.curves.items()}
        evidence = f"Evidence: real. {self.hardware}.\n{spread}."
        return drawing.finish(figure, alt, evidence, hardware=self.hardware, points=points)


def _role(name: str) -> str:
    return name.replace(":", " ").replace(",", " ").split()[0]


def _times(ratio: float, _: object) -> str:
    return f"{ratio:,.0f}×" if ratio >= 1 else f"1/{1 / ratio:,.0f}×"
