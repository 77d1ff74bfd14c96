"""A map of the allocator's segments."""

from collections.abc import Sequence
from typing import Any

from matplotlib.patches import Patch

from bugbook.measure import units
from bugbook.report import drawing, plots
from bugbook.report.drawing import TORCH, WRONG, Picture

Segment = Sequence[tuple[int, str]]  # each block's MiB and state


def segments(found: Sequence[Segment], evidence: str) -> Picture:
    rows = sorted(found, key=lambda blocks: sum(size for size, _ in blocks))
    looks: dict[bool, tuple[Any, str]]
    looks = {True: (TORCH, TORCH), False: (drawing.tint(WRONG, 0.25), WRONG)}
    totals = {True: 0, False: 0}
    with drawing.canvas(min(1.8 + 0.09 * len(rows), 5)) as figure:
        axes = figure.subplots()
        for row, blocks in enumerate(rows, 1):
            left = 0
            for mib, state in blocks:
                size = mib * 2**20
                face, edge = looks[used := state != "inactive"]
                axes.barh(row, size, 0.72, left, color=face, edgecolor=edge, linewidth=0.6)
                left += size
                totals[used] += size
        plots.scale(axes.xaxis, "position in the segment", "bytes")
        axes.grid(visible=False)
        axes.set(ylabel="segment", ylim=(len(rows) + 0.7, 0.3))
        axes.set_yticks(sorted({1, len(rows)}))
        names = {True: "held by tensors", False: "free, but reserved"}
        handles = [
            Patch(
                facecolor=face, edgecolor=edge, label=f"{names[used]}: {units.size(totals[used])}"
            )
            for used, (face, edge) in looks.items()
        ]
        figure.legend(handles=handles, loc="outside upper left", ncols=2)
        alt = "the allocator's segments, one bar each, and the parts that tensors hold"
        return drawing.finish(figure, alt, f"Evidence: {evidence}. From memory_snapshot().")
