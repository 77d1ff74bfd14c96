"""Where the last pass puts each bucket."""

from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label


def buckets(counts: Sequence[int], *, faulty: Sequence[int], fix: Sequence[int]) -> Picture:
    """`faulty` and `fix` are each version's bucket starts."""
    total, used = sum(counts), [bucket for bucket, count in enumerate(counts) if count]
    width = max(faulty[bucket] + counts[bucket] for bucket in used)
    with drawing.canvas(3.4) as figure:
        panels = zip(
            figure.subplots(2), ("Faulty", "Fix"), (faulty, fix), (WRONG, RIGHT), strict=True
        )
        for axes, title, starts, colour in panels:
            drawing.stage(axes, width, 3, title, colour)
            drawing.region(axes, (0, 0), (total, 3), f"the buffer, for {total} keys")
            drawing.region(axes, (total, 0), (width - total, 3), "not ours")
            axes.vlines(total, 0, 3, color=drawing.INK, lw=2)
            for bucket in used:
                start, count = starts[bucket], counts[bucket]
                text = f"top byte {bucket:#04x}\nstart = {start}"
                shade = colour if faulty[bucket] != fix[bucket] else TORCH
                box(axes, (start + count / 2, 1.1), (count, 1.7), text, shade, size=9.5)
                if start != fix[bucket]:
                    label(axes, (fix[bucket] + count / 2, 1.1), "never\nwritten", GREY)
        return drawing.finish(
            figure,
            "the faulty last pass puts the bucket 0x7f just past the end of the buffer",
            "Evidence: reenacted. The starts that each version computes for the last pass.",
        )
