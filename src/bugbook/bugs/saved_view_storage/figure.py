"""Which elements of a storage each tensor uses, and which are in the file."""

from collections.abc import Mapping

import torch
from matplotlib.axes import Axes
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label

_MOST_NUMBERED = 32
Views = Mapping[str, Tensor]


def storages(*, saved: Views, cloned: Views, fixed: Views) -> Picture:
    """Each argument has the same views, as they were loaded from a file."""
    panels = {"torch.save": (saved, TORCH), "Clone each": (cloned, WRONG), "Fix": (fixed, RIGHT)}
    width = max(sum(len(flat) + 1 for flat in _flat(v).values()) for v, _ in panels.values()) - 1
    with drawing.canvas(3 * (0.75 + 0.17 * len(saved)) + 0.4) as figure:
        for axes, (title, panel) in zip(figure.subplots(3), panels.items(), strict=True):
            _panel(axes, title, *panel, width)
        return drawing.finish(
            figure,
            "the storages in each file, and the elements that each tensor uses",
            "Evidence: real. The storages that torch.load gave. No tensor uses the grey elements.",
        )


def _flat(views: Views) -> dict[torch.UntypedStorage, Tensor]:
    return {x.untyped_storage(): x.new_empty(0).set_(x.untyped_storage()) for x in views.values()}


def _panel(axes: Axes, title: str, views: Views, colour: str, width: int) -> None:
    flats, margin, top = _flat(views), 0.14 * width, len(views) + 1
    count = (
        f"{sum(map(len, flats.values()))} elements in {len(flats)} storage{'s' * (len(flats) > 1)}"
    )
    drawing.stage(axes, margin + width, top + 1, f"{title}: {count}", colour)
    left = margin + 0.5
    for storage, flat in flats.items():
        used = set()
        for row, (name, x) in enumerate(views.items()):
            if x.untyped_storage() is storage:
                places = torch.arange(len(flat)).as_strided(x.shape, x.stride(), x.storage_offset())
                used |= (own := set(places.flatten().tolist()))
                label(axes, (0, top - 1.5 - row), name, ha="left", size=9.5)
                axes.plot(
                    [left + i for i in own], [top - 1.5 - row] * len(own), "o", c=colour, ms=5
                )
        for place, value in enumerate(flat.tolist()):
            text = f"{value:g}" * (width <= _MOST_NUMBERED)
            box(
                axes, (left + place, top), (1, 1.6), text, colour if place in used else GREY, size=9
            )
        left += len(flat) + 1
