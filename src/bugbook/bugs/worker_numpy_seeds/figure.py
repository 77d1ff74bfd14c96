"""Which of the workers' draws are new."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, box, label

Epochs = Sequence[Sequence[tuple[int, float]]]  # for each sample, its worker and its draw
_MOST_DRAWS = 4


def streams(*, faulty: Epochs, fix: Epochs) -> Picture:
    rows = sum(len({worker for worker, _ in epoch}) for epoch in faulty)
    with drawing.canvas(1.0 + 0.4 * rows) as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "torch 1.8", WRONG, faulty)
        _panel(right, "This torch", RIGHT, fix)
        return drawing.finish(
            figure,
            "without reseeding, every worker in every epoch draws the same numbers",
            "Evidence: real; 1.8 is recorded. Draws from np.random: green is new, orange a repeat.",
        )


def _panel(axes: Axes, title: str, colour: str, epochs: Epochs) -> None:
    rows: dict[str, list[float]] = {}
    for number, epoch in enumerate(epochs):
        for worker, draw in epoch:
            rows.setdefault(f"epoch {number}\nworker {worker}", []).append(draw)
    draws = [draw for row in rows.values() for draw in row]
    title = f"{title}: {len(set(draws))} of {len(draws)} are new"
    drawing.stage(axes, _MOST_DRAWS + 1.3, len(rows), title, colour)
    seen: set[float] = set()
    for index, (name, row) in enumerate(rows.items()):
        y = len(rows) - index - 0.5
        label(axes, (0.55, y), name, GREY, size=8.5)
        for column, draw in enumerate(row[:_MOST_DRAWS]):
            box(
                axes,
                (column + 1.8, y),
                (0.92, 0.75),
                f"{draw:.3f}",
                WRONG if draw in seen else RIGHT,
            )
        seen.update(row)
