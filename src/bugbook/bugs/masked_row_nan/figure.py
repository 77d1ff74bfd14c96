"""Where the NaN goes, tensor by tensor."""

from collections.abc import Mapping
from typing import Any

from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from torch import Tensor

from bugbook.report import drawing
from bugbook.report.drawing import GREY, TORCH, WRONG, Picture

_KINDS: dict[str, Any] = {
    "zero": "white",
    "a number": drawing.tint(TORCH, 0.35),
    "−inf": GREY,
    "NaN": WRONG,
}


def spread(*, forward: Mapping[str, Tensor], backward: Mapping[str, Tensor]) -> Picture:
    with drawing.canvas(4.6) as figure:
        halves = figure.subfigures(2, squeeze=False)[:, 0]
        rows = zip(halves, ("Forward", "Backward"), (forward, backward), strict=True)
        for row, title, matrices in rows:
            counts = ", ".join(str(int(m.isnan().sum())) for m in matrices.values())
            row.suptitle(f"{title}: {counts} NaNs", x=0.01, ha="left", weight="bold", size=11.5)
            panels = row.subplots(1, len(matrices), squeeze=False)[0]
            for axes, (name, matrix) in zip(panels, matrices.items(), strict=True):
                kinds = (matrix != 0).int() + matrix.isneginf() + 2 * matrix.isnan()
                colours = ListedColormap(list(_KINDS.values()))
                axes.pcolormesh(kinds.cpu(), cmap=colours, vmin=0, vmax=3, ec="#CCCCCC", lw=0.5)
                axes.set(xlabel=name, xticks=[], yticks=[], aspect=1, frame_on=False)
                axes.invert_yaxis()
        key = [Patch(fc=colour, ec="#CCCCCC", label=kind) for kind, colour in _KINDS.items()]
        figure.legend(handles=key, loc="outside upper left", ncols=len(key))
        return drawing.finish(
            figure,
            "a NaN stays in its row on the way forward, and fills the gradients on the way back",
            "Evidence: reenacted. One head of attention, written out in plain torch.",
        )
