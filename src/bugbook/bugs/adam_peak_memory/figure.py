"""What is in memory at the peak of a step."""

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, box, label

_KEPT = ("weights", "gradients", "exp_avg", "exp_avg_sq")


def at_the_peak(layers: int, peaks: dict[str, float], evidence: str) -> Picture:
    """`peaks` has each way's temporaries, in layers."""
    rows = [(name, float(layers), GREY) for name in _KEPT]
    for name, peak in peaks.items():
        rows.append((name, peak, WRONG if peak == max(peaks.values()) else RIGHT))
    widest = max(count for _, count, _ in rows)
    with drawing.canvas(0.9 + 0.42 * len(rows)) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 14, len(rows) + 1.6)
        unit = 9 / widest
        for index, (name, count, colour) in enumerate(rows):
            y = len(rows) + 0.4 - index - 0.9 * (index >= len(_KEPT))
            label(axes, (3.2, y), name, ha="right")
            for cell in range(round(count)):
                box(axes, (3.5 + (cell + 0.5) * unit, y), (0.82 * unit, 0.66), colour=colour)
            label(axes, (14, y), f"{count / layers:.2f}×", colour, ha="right")
        for y, title in (
            (len(rows) + 1.25, "There before the step: one box is one layer's size"),
            (len(peaks) + 0.35, "Temporaries, at their peak"),
        ):
            label(axes, (3.5, y), title, ha="left", weight="bold")
        alt = "a loop holds the temporaries of a few layers, and foreach those of every layer"
        return drawing.finish(figure, alt, f"Evidence: {evidence}. × is the model's size.")
