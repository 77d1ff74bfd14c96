"""The main process's generator, and what the workers draw from their copies of it."""

from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

Epoch = Sequence[tuple[int, float]]  # for each sample, its worker and its draw
_MOST_DRAWS = 4


def copies(upcoming: Sequence[float], epochs: Sequence[Epoch]) -> Picture:
    """`upcoming` has, for each epoch, the next draw of the main process's generator."""
    draws = [draw for epoch in epochs for _, draw in epoch]
    seen: set[float] = set()
    with drawing.canvas(3.7) as figure:
        axes = figure.subplots()
        drawing.stage(axes, len(epochs), 8, f"{len(set(draws))} of {len(draws)} draws are new")
        for number, (first, epoch) in enumerate(zip(upcoming, epochs, strict=True)):
            middle = number + 0.5
            text = f"main process, before epoch {number}\nits next draw: {first:.3f}"
            box(axes, (middle, 7.2), (0.86, 1.4), text, TORCH)
            workers = sorted({worker for worker, _ in epoch})
            width = 0.9 / len(workers)
            for place, worker in enumerate(workers):
                x = number + 0.05 + (place + 0.5) * width
                arrow(axes, (middle, 6.5), (x, 4.9))
                label(axes, (x, 4.5), f"worker {worker}", GREY)
                own = [draw for who, draw in epoch if who == worker]
                for row, draw in enumerate(own[:_MOST_DRAWS]):
                    colour = WRONG if draw in seen else RIGHT
                    box(axes, (x, 3.55 - row), (0.8 * width, 0.85), f"{draw:.3f}", colour)
                seen.update(own)
        return drawing.finish(
            figure,
            "each epoch's workers copy the main process's generator, which never advances",
            "Evidence: real. Each arrow is a copy. Green draws are new, and orange ones repeat.",
        )
