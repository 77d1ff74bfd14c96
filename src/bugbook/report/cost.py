"""Plots of time and peak memory against size, each with a sentence that sums it up."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from bugbook.core import markup
from bugbook.core.errors import unknown
from bugbook.measure import units
from bugbook.measure.growth import exponent
from bugbook.measure.sweep import Point
from bugbook.report import display, drawing, plots
from bugbook.report.drawing import Picture
from bugbook.verdict.outcome import Evidence

_SAME = 1.1  # times that differ by less are not told apart
_AS_EXPECTED = 1.3
_FEW_BYTES = 1024  # a ratio to less than this says nothing
Expected = Mapping[str, float]


@dataclass(frozen=True)
class Cost:
    curves: Mapping[str, Sequence[Point]]
    hardware: str
    evidence: Evidence = Evidence.REAL
    counting: str = ""  # what the sizes count, where that is not the input's bytes
    python_memory: bool = False  # whether the peaks take in Python's and NumPy's
    on_gpu: bool = False

    @property
    def baseline(self) -> str:
        return min(self.curves, key=lambda name: plots.role(name) != "torch")

    @property
    def peaks(self) -> dict[str, int]:
        """Each candidate's peak bytes at the largest size."""
        return {name: points[-1].peak_bytes for name, points in self.curves.items()}

    def time(
        self, expect: Expected | None = None, *, growth: bool = False, gpu_only: bool = False
    ) -> Picture:
        """Plot the times. `expect` predicts ratios to the baseline, at the largest size."""
        alt = "time per call against input size"
        is_dry = self.evidence is Evidence.DRY_GPU
        if is_dry or (gpu_only and not self.on_gpu):
            why = "A CPU's times would not tell you what to choose on a GPU."
            if is_dry:
                why = "A dry GPU runs no kernel, so it has no times."
            with drawing.canvas(0.9) as figure:
                figure.text(0.5, 0.6, why, ha="center")
                return drawing.finish(figure, alt, "Run on a real GPU to see this plot.")
        repeats = len(self.curves[self.baseline][0].seconds)
        spread = f"Median of {repeats} timings; bands go from fastest to slowest.\n"
        spread += "The sentence below leaves out gaps that may be noise"
        return self._plot(alt, spread, expect or {}, growth=growth, timed=True)

    def memory(self, expect: Expected | None = None, *, growth: bool = False) -> Picture:
        spread = "Exact counts of tensor memory, with the result and without the input"
        if self.python_memory:
            spread = "The peaks of tensor memory and of Python's and NumPy's, added together"
        if any(p.peak_bytes < _FEW_BYTES for points in self.curves.values() for p in points):
            spread += f".\nPeaks under {units.size(_FEW_BYTES)} are drawn at that size"
        alt = "peak memory against input size"
        return self._plot(alt, spread, expect or {}, growth=growth, timed=False)

    def table(self) -> None:
        """Show the numbers at the two ends of the plots."""
        smallest, *_, largest = map(self._at, self.curves[self.baseline])
        timed = self.evidence is Evidence.REAL
        times = [f"time, {smallest}", f"time, {largest}"] if timed else []
        header = ["", *times, f"peak memory, {largest}"]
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

    def _plot(
        self, alt: str, spread: str, expect: Expected, *, growth: bool, timed: bool
    ) -> Picture:
        """Draw the costs on logarithmic axes, and below them any ratios to the baseline."""
        answer = self._compare(timed) + self._predictions(expect, timed)
        if growth:
            answer += self._growth(timed=timed)
        differ = any(set(self._ratios(name, timed)) != {1} for name in self.curves)
        title, unit = ("time per call", "seconds") if timed else ("peak memory", "bytes")
        x_title, x_unit = (self.counting, "") if self.counting else ("input size", "bytes")
        with drawing.canvas(4.9 if differ else 3) as figure:
            if differ:
                absolute, relative = figure.subplots(2, sharex=True, height_ratios=(3, 2))
                self._draw_ratios(relative, timed)
            else:
                absolute = figure.subplots()
            self._draw(absolute, [1.0] * len(self.curves[self.baseline]), timed)
            plots.scale(absolute.yaxis, title, unit, log=True)
            plots.scale(figure.axes[-1].xaxis, x_title, x_unit, log=True)
            plots.legend(figure, absolute)
            points = {name: list(map(dataclasses.asdict, ps)) for name, ps in self.curves.items()}
            evidence = f"Evidence: {self.evidence}. Measured on {self.hardware}.\n{spread}."
            data = {"hardware": self.hardware, "on_gpu": self.on_gpu, "points": points}
            picture = drawing.finish(figure, alt, evidence, **data)
        return dataclasses.replace(picture, caption=answer)

    def _draw_ratios(self, axes: Axes, timed: bool) -> None:
        self._draw(axes, [_value(point, timed) for point in self.curves[self.baseline]], timed)
        plots.scale(axes.yaxis, f"against {plots.role(self.baseline)}", "times", log=True)
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, 0.45), max(high, 2.2))

    def _draw(self, axes: Axes, divisors: Sequence[float], timed: bool) -> None:
        for name, style in plots.styles(self.curves).items():
            pairs = list(zip(self.curves[name], divisors, strict=True))
            sizes = [point.size for point, _ in pairs]
            axes.plot(sizes, [_value(point, timed) / unit for point, unit in pairs], **style)
            if timed:
                low, high = ([pick(p.seconds) / unit for p, unit in pairs] for pick in (min, max))
                axes.fill_between(sizes, low, high, color=style["color"], alpha=0.15, lw=0)

    def _compare(self, timed: bool) -> str:
        """One line that holds each candidate against the baseline, over all the sizes."""
        others = [name for name in self.curves if name != self.baseline]
        if not others:
            points = self.curves[self.baseline]
            first, last = (f"{_shown(p, timed)} at {self._at(p)}" for p in (points[0], points[-1]))
            return f"It {'takes' if timed else 'needs'} {first}, and {last}."
        clauses = (f"{_named(name)} {self._against_baseline(name, timed)}" for name in others)
        return f"Against {_named(self.baseline)}, {'; '.join(clauses)}."

    def _against_baseline(self, name: str, timed: bool) -> str:
        """Such as "is 2 to 5 times faster"."""
        points, ratios = self.curves[name], self._ratios(name, timed)
        verb, less, more = ("is", "faster", "slower") if timed else ("needs", "less", "as much")
        low, high = min(ratios), max(ratios)
        if low == high == 1:
            return "is about as fast" if timed else "needs about as much"
        if low < 1 < high:
            extremes = (
                f"{_factor(ratio)} times {less if ratio < 1 else more} at {self._at(points[place])}"
                for place, ratio in sorted((ratios.index(ratio), ratio) for ratio in (low, high))
            )
            return f"{verb} {', but '.join(extremes)}"
        peaks = points[-1].peak_bytes, self.curves[self.baseline][-1].peak_bytes
        if not timed and min(peaks) < _FEW_BYTES <= max(peaks):
            gap = units.size(max(peaks) - min(peaks))
            return f"needs {gap} {'less' if low < 1 else 'more'} at {self._at(points[-1])}"
        least, most = map(_factor, (high, low) if low < 1 else (low, high))
        span = most if least == most else f"up to {most}" if least == "1" else f"{least} to {most}"
        return f"{verb} {span} times {less if low < 1 else more}"

    def _ratios(self, name: str, timed: bool) -> list[float]:
        pairs = zip(self.curves[name], self.curves[self.baseline], strict=True)
        return [_clear_ratio(point, base, timed) for point, base in pairs]

    def _predictions(self, expect: Expected, timed: bool) -> str:
        for name in expect.keys() - self.curves.keys():
            raise unknown("candidate", name, self.curves)
        missed = [
            f"{ratio:.2g} times the {'time' if timed else 'memory'} for {_named(name)}"
            for name, ratio in expect.items()
            if not 1 / _AS_EXPECTED < self._ratios(name, timed)[-1] / ratio < _AS_EXPECTED
        ]
        if missed:
            return f" At the largest size we had expected {' and '.join(missed)}."
        return " At the largest size, that is as predicted." if expect else ""

    def _growth(self, *, timed: bool) -> str:
        fitted = []
        for name, points in self.curves.items():
            costs = [_value(point, timed) for point in points]
            fitted.append(f"{exponent([p.size for p in points], costs):z.1f} for {_named(name)}")
        return (
            f"\n\nThe growth exponent, where 1 is linear and 2 quadratic, is {', '.join(fitted)}."
        )

    def _at(self, point: Point) -> str:
        if self.counting:
            words = f"{self.counting} = 1" if point.size == 1 else f"{point.size:,} {self.counting}"
            return markup.escape(words)
        return f"an input of {units.size(point.size)}"


def _named(name: str) -> str:
    """A candidate's name in prose: "*workaround* (einsum)" for "workaround: einsum"."""
    role, _, detail = map(markup.escape, plots.label(name).partition(": "))
    return f"*{role}* ({detail})" if detail else f"*{role}*"


def _value(point: Point, timed: bool) -> float:
    return point.median if timed else max(point.peak_bytes, _FEW_BYTES)


def _shown(point: Point, timed: bool) -> str:
    return units.duration(point.median) if timed else units.size(point.peak_bytes)


def _clear_ratio(point: Point, other: Point, timed: bool) -> float:
    """The ratio of two costs, or 1 where the difference is small or may be noise."""
    ratio = _value(point, timed) / _value(other, timed)
    is_noise = timed and _overlap(point.seconds, other.seconds)
    return 1.0 if is_noise or 1 / _SAME < ratio < _SAME else ratio


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the middle halves of two sets of timings meet, so that noise may be all there is."""
    (low, _, high), (other_low, _, other_high) = map(statistics.quantiles, (one, other))
    return low <= other_high and other_low <= high


def _factor(ratio: float) -> str:
    """The ratio or its inverse, whichever is larger, to two digits."""
    return f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g}"
