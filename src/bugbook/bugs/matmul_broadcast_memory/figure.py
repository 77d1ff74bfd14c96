"""Where each batch entry finds its matrix."""

import itertools

from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import RIGHT, TORCH, WRONG, Picture


def addresses(*, expanded: Tensor, faulty: Tensor, fix: Tensor) -> Picture:
    """`faulty` and `fix` are the right-hand operands that each version gives to `bmm`."""
    panels = (
        ("b, broadcast", expanded, TORCH, "no one stride says this"),
        ("Faulty: copied for bmm", faulty, WRONG, "one stride, after a copy"),
        ("Fix: b as it is", fix, RIGHT, "one stride; a's matrices grow"),
    )
    with drawing.canvas(3.7) as figure:
        for axes, (title, stack, colour, remark) in zip(
            figure.subplots(1, 3, sharex=True, sharey=True), panels, strict=True
        ):
            entries = itertools.product(*map(range, stack.shape[:-2]))
            matrix = stack.size(-2) * stack.size(-1)
            places = [stack[entry].storage_offset() // matrix for entry in entries]
            axes.plot(places, "o:", color=colour)
            axes.set_title(title, color=colour)
            axes.set_xlabel("batch entry")
            stored = stack.untyped_storage().nbytes() // (matrix * stack.itemsize)
            text = f"{stored} matrices in memory\n{remark}"
            axes.text(0.04, 0.97, text, transform=axes.transAxes, va="top", size=9.5)
            axes.locator_params(integer=True, nbins=6)
            axes.grid()
        figure.axes[0].set(ylabel="address, in matrices", ylim=(-0.7, 1.25 * len(faulty)))
        return drawing.finish(
            figure,
            "a broadcast operand's addresses form a sawtooth, and bmm needs a straight line",
            "Evidence: reenacted. The addresses are read from the tensors.",
        )
