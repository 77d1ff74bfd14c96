"""Where each batch entry finds its matrix."""

import itertools

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, TORCH, WRONG, Picture


def addresses(*, expanded: Tensor, faulty: Tensor, fix: Tensor) -> Picture:
    """`faulty` and `fix` are the right-hand operands that each version gives to `bmm`."""
    panels = (
        ("b, expanded", expanded, TORCH),
        ("Faulty: reshaped", faulty, WRONG),
        ("Fix: b as it is", fix, RIGHT),
    )
    with drawing.canvas(3.4) as figure:
        highest = 1
        for axes, (title, stack, colour) in zip(
            figure.subplots(1, 3, sharex=True, sharey=True), panels, strict=True
        ):
            entries = itertools.product(*map(range, stack.shape[:-2]))
            matrix = stack.size(-2) * stack.size(-1)
            places = [stack[entry].storage_offset() // matrix for entry in entries]
            axes.plot(places, "o:", color=colour, markersize=5 if len(places) < 30 else 2)
            axes.set_title(title, color=colour)
            axes.set_xlabel("batch entry")
            stored = stack.untyped_storage().nbytes() // (matrix * stack.itemsize)
            straight = len({after - before for before, after in itertools.pairwise(places)}) < 2
            text = (
                f"matrices stored: {stored}\n{'one stride fits' if straight else 'no stride fits'}"
            )
            axes.text(0.04, 0.97, text, transform=axes.transAxes, va="top")
            axes.locator_params(integer=True, nbins=5)
            axes.grid()
            highest = max(highest, *map(int, places))
        figure.axes[0].set(ylabel="address, in matrices", ylim=(-0.08 * highest, 1.35 * highest))
        return drawing.finish(
            figure,
            "a broadcast operand's addresses form a sawtooth, and bmm needs a straight line",
            "Evidence: real. The addresses are read from tensors of the installed torch.",
        )
