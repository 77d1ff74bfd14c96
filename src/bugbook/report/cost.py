"""Plots of time and peak memory against size."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes

from bugbook.core import markup
from bugbook.core.records import Evidence
from bugbook.measure import units
from bugbook.measure.sweep import Point
from bugbook.report import display, drawing
from bugbook.report.drawing import Picture

# A candidate's first word is its role, which looks the same in every notebook. Hollow markers of
# different sizes stay visible where curves coincide.
_LOOKS = {
    "fix": (drawing.RIGHT, "o", 11),
    "torch": (drawing.TORCH, "s", 7),
    "workaround": (drawing.OTHER, "^", 5),
    "faulty": (drawing.WRONG, "x", 8),
}


@dataclass(frozen=True)
class Cost:
    curves: Mapping[str, Sequence[Point]]
    hardware: str
    evidence: Evidence = Evidence.REAL

    def time(self) -> Picture:
        alt = "time per call against input size"
        if self.evidence is Evidence.DRY_GPU:
            with drawing.canvas(0.9) as figure:
                figure.text(0.5, 0.6, "A dry GPU runs no kernel, so it has no times.", ha="center")
                return drawing.finish(figure, alt, "Run on a real GPU to see this plot.")
        baseline = next(name for name in self.curves if _role(name) == "torch")
        with drawing.canvas(3.9) as figure:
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
            repeats = len(self.curves[baseline][0].seconds)
            spread = f"Median of {repeats} timings; bands run from fastest to slowest"
            return self._finish(figure, alt, spread)

    def memory(self) -> Picture:
        with drawing.canvas(3.9) as figure:
            absolute, relative = figure.subplots(1, 2)
            for name, points in self.curves.items():
                sizes, style = [point.input_bytes for point in points], self._style(name)
                absolute.plot(sizes, [point.peak_bytes for point in points], **style)
                relative.plot(sizes, [p.peak_bytes / p.input_bytes for p in points], **style)
            self._frame(absolute, "Peak memory, the result included", "memory")
            self._frame(relative, "Against the input's size", "peak / input size")
            peaks = [point.peak_bytes for points in self.curves.values() for point in points]
            absolute.set_yscale("log", base=2)
            absolute.set_ylim(max(min(peaks), 1) / 3, max(*peaks, 1) * 3)
            absolute.yaxis.set_major_locator(ticker.LogLocator(base=2, numticks=7))
            absolute.yaxis.set_minor_locator(ticker.NullLocator())
            absolute.yaxis.set_major_formatter(lambda count, _: units.size(count))
            top = max(1.1, 1.05 * relative.get_ylim()[1])
            relative.set_ylim(-0.05 * top, top)
            relative.yaxis.set_major_formatter("{x:g}×")
            spread = "Exact counts from the allocator, so there is no spread"
            return self._finish(figure, "peak memory against input size", spread)

    def table(self) -> None:
        """The two ends of the plots, in numbers."""
        smallest, *_, largest = (
            units.size(p.input_bytes) for p in next(iter(self.curves.values()))
        )
        timed = self.evidence is Evidence.REAL
        header = ["", *[f"time, {smallest}", f"time, {largest}"] * timed, f"peak memory, {largest}"]
        rows = [
            (
                markup.escape(name),
                *(units.duration(point.median) for point in (first, last) if timed),
                units.size(last.peak_bytes),
            )
            for name, (first, *_, last) in self.curves.items()
        ]
        where = f"Measured on {markup.escape(self.hardware)} (evidence: {self.evidence})."
        display.note(f"{markup.table(header, rows)}\n\n{where}")

    def _band(self, axes: Axes, name: str, units_of: Sequence[float]) -> None:
        pairs = list(zip(self.curves[name], units_of, strict=True))
        sizes, style = [point.input_bytes for point, _ in pairs], self._style(name)
        axes.plot(sizes, [point.median / unit for point, unit in pairs], **style)
        low, high = ([pick(p.seconds) / unit for p, unit in pairs] for pick in (min, max))
        axes.fill_between(sizes, low, high, color=style["color"], alpha=0.15, lw=0)

    def _style(self, name: str) -> dict[str, Any]:
        colour, marker, size = _LOOKS[_role(name)]
        return {
            "label": name,
            "color": colour,
            "marker": marker,
            "markersize": size,
            "markerfacecolor": "none",
        }

    @staticmethod
    def _frame(axes: Axes, title: str, quantity: str) -> None:
        axes.set(title=title, xlabel="input size", ylabel=quantity)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(ticker.LogLocator(base=2, numticks=5))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter(lambda count, _: units.size(count))
        axes.grid()

    def _finish(self, figure: Any, alt: str, spread: str) -> Picture:
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside upper left", ncols=4, columnspacing=1.2)
        points = {name: list(map(dataclasses.asdict, ps)) for name, ps in self.curves.items()}
        evidence = f"Evidence: {self.evidence}. Measured on {self.hardware}.\n{spread}."
        return drawing.finish(figure, alt, evidence, hardware=self.hardware, points=points)


def _role(name: str) -> str:
    return name.replace(":", " ").replace(",", " ").split()[0]


def _times(ratio: float, _: object) -> str:
    return f"{ratio:,.0f}×" if ratio >= 1 else f"1/{1 / ratio:,.0f}×"
