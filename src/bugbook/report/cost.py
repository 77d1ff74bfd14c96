"""Plots of time and peak memory against size, each with a sentence that sums it up."""

import dataclasses
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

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

    def time(self, expect: Expected | None = None, *, growth: bool = False) -> Picture:
        """Plot the times. `expect` predicts ratios to the baseline, at the largest size."""
        alt = "time per call against input size"
        if self.evidence is Evidence.DRY_GPU:
            with drawing.canvas(0.9) as figure:
                figure.text(0.5, 0.6, "A dry GPU runs no kernel, so it has no times.", ha="center")
                return drawing.finish(figure, alt, "Run on a real GPU to see this plot.")
        base = self.curves[self.baseline]
        with drawing.canvas(4.9) as figure:
            absolute, relative = figure.subplots(2, sharex=True, height_ratios=(3, 2))
            for axes, divisors in (
                (absolute, [1.0] * len(base)),
                (relative, [p.median for p in base]),
            ):
                self._bands(axes, divisors)
            plots.scale(absolute.yaxis, "time per call", "seconds", log=True)
            plots.scale(relative.yaxis, f"against {plots.role(self.baseline)}", "times", log=True)
            low, high = relative.get_ylim()
            relative.set_ylim(min(low, 0.45), max(high, 2.2))
            self._frame(relative, log=True)
            absolute.grid(visible=True)
            rest = self._growth(timed=True) if growth else self._fixed_cost()
            answer = f"{self._compare(expect or {}, timed=True)}{rest}"
            spread = f"Median of {len(base[0].seconds)} timings; bands go from fastest to slowest"
            return self._finish(figure, alt, spread, answer)

    def memory(self, expect: Expected | None = None, *, growth: bool = False) -> Picture:
        with drawing.canvas(3.6) as figure:
            axes = figure.subplots()
            for name, style in plots.styles(self.curves).items():
                points = self.curves[name]
                axes.plot([p.size for p in points], [p.peak_bytes for p in points], **style)
            plots.scale(axes.yaxis, "peak memory", "bytes")
            self._frame(axes, log=False)
            spread = "Exact counts of tensor memory, with the result and without the input"
            if self.python_memory:
                spread = "The peaks of tensor memory and of Python's and NumPy's, added together"
            rest = self._growth(timed=False) if growth else ""
            answer = f"{self._compare(expect or {}, timed=False)}{rest}"
            return self._finish(figure, "peak memory against input size", spread, answer)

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

    def _compare(self, expect: Expected, *, timed: bool) -> str:
        """Compare the candidates at the largest size, in words."""
        for name in expect.keys() - self.curves.keys():
            raise unknown("candidate", name, self.curves)
        ends = {name: points[-1] for name, points in self.curves.items()}
        lowest = min(ends, key=lambda name: _value(ends[name], timed))
        best = [name for name in ends if _clear_ratio(ends[name], ends[lowest], timed) < _SAME]
        sentences = [f"**At {self._at(ends[lowest])}, {self._winners(best, timed=timed)}.**"]
        shown, verb = (units.duration, "takes") if timed else (units.size, "needs")
        for name in sorted(ends, key=lambda name: name != self.baseline):
            words = f"{_named(name, first=True)} {verb} {shown(_value(ends[name], timed))}"
            if name != self.baseline:
                words += _against(ends[name], ends[self.baseline], expect.get(name), timed)
            sentences.append(f"{words}.")
        return " ".join(sentences)

    def _winners(self, best: Sequence[str], *, timed: bool) -> str:
        if len(best) == len(self.curves):
            return "there is no clear difference"
        if len(best) == len(self.curves) - 1 > 1:
            (worst,) = self.curves.keys() - best
            return f"only {_named(worst)} {'is slower' if timed else 'needs more'}"
        *others, last = map(_named, best)
        if others:
            return (
                f"{', '.join(others)} and {last} {'are the fastest' if timed else 'need the least'}"
            )
        return f"{last} {'is the fastest' if timed else 'needs the least'}"

    def _growth(self, *, timed: bool) -> str:
        fitted = []
        for name, points in self.curves.items():
            costs = [_value(point, timed) for point in points]
            fitted.append(f"{exponent([p.size for p in points], costs):z.1f} for {_named(name)}")
        return (
            f"\n\nThe growth exponent, where 1 is linear and 2 quadratic, is {', '.join(fitted)}."
        )

    def _fixed_cost(self) -> str:
        """Name the fastest and the slowest at the smallest size."""
        starts = sorted((points[0].median, name) for name, points in self.curves.items())
        low, high = (f"{_named(n)}, at {units.duration(s)}" for s, n in (starts[0], starts[-1]))
        at = self._at(self.curves[self.baseline][0])
        return f"\n\nAt {at} the fastest is {low}, and the slowest is {high}."

    def _at(self, point: Point) -> str:
        if self.counting:
            words = f"{self.counting} = 1" if point.size == 1 else f"{point.size:,} {self.counting}"
            return markup.escape(words)
        return f"an input of {units.size(point.size)}"

    def _bands(self, axes: Axes, divisors: Sequence[float]) -> None:
        for name, style in plots.styles(self.curves).items():
            pairs = list(zip(self.curves[name], divisors, strict=True))
            sizes = [point.size for point, _ in pairs]
            axes.plot(sizes, [point.median / unit for point, unit in pairs], **style)
            low, high = ([pick(p.seconds) / unit for p, unit in pairs] for pick in (min, max))
            axes.fill_between(sizes, low, high, color=style["color"], alpha=0.15, lw=0)

    def _frame(self, axes: Axes, *, log: bool) -> None:
        label, unit = (self.counting, "") if self.counting else ("input size", "bytes")
        plots.scale(axes.xaxis, label, unit, log=log)

    def _finish(self, figure: Figure, alt: str, spread: str, answer: str) -> Picture:
        plots.legend(figure, figure.axes[0])
        points = {name: list(map(dataclasses.asdict, ps)) for name, ps in self.curves.items()}
        evidence = f"Evidence: {self.evidence}. Measured on {self.hardware}.\n{spread}."
        data = {"hardware": self.hardware, "on_gpu": self.on_gpu, "points": points}
        picture = drawing.finish(figure, alt, evidence, **data)
        return dataclasses.replace(picture, caption=answer)


def _named(name: str, *, first: bool = False) -> str:
    """A candidate's name in prose: "*workaround* (einsum)" for "workaround: einsum"."""
    name = plots.label(name)
    name = name[:1].upper() + name[1:] if first and re.match(r"[a-z]+( |:|$)", name) else name
    role, _, detail = map(markup.escape, name.partition(": "))
    return f"*{role}* ({detail})" if detail else f"*{role}*"


def _value(point: Point, timed: bool) -> float:
    return point.median if timed else point.peak_bytes


def _clear_ratio(point: Point, other: Point, timed: bool) -> float:
    """The ratio of two costs, or 1 where the difference may be noise."""
    if timed:
        return 1.0 if _overlap(point.seconds, other.seconds) else point.median / other.median
    return max(point.peak_bytes, _FEW_BYTES) / max(other.peak_bytes, _FEW_BYTES)


def _against(point: Point, baseline: Point, expected: float | None, timed: bool) -> str:
    """Compare a cost with the baseline's: ", twice as long, in line with the prediction"."""
    if not timed and min(point.peak_bytes, baseline.peak_bytes) < _FEW_BYTES:
        return ""
    as_much, clear = "as long" if timed else "as much", _clear_ratio(point, baseline, timed)
    plain = _ratio(_value(point, timed) / _value(baseline, timed), as_much)
    words = f", {plain}" if plain == _ratio(clear, as_much) else ", which is within the noise"
    if expected is None:
        return words
    if 1 / _AS_EXPECTED < clear / expected < _AS_EXPECTED:
        return f"{words}, in line with the prediction"
    return f"{words}; we expected {_ratio(expected, as_much)}"


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the middle halves of two sets of timings meet, so that noise may be all there is."""
    (low, _, high), (other_low, _, other_high) = map(statistics.quantiles, (one, other))
    return low <= other_high and other_low <= high


def _ratio(ratio: float, as_much: str) -> str:
    if 1 / _SAME < ratio < _SAME:
        return f"about {as_much}"
    if 0.4 <= ratio < 1:
        return f"{ratio:.0%} {as_much}"
    factor = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g}"
    if ratio < 1:
        return f"1/{factor} {as_much}"
    return f"{'twice' if factor == '2' else f'{factor} times'} {as_much}"
