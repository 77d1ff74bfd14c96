"""Where the last pass puts each bucket."""

from collections.abc import Sequence

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, box, label


def buckets(counts: Sequence[int], *, faulty: Sequence[int], fix: Sequence[int]) -> Picture:
    """`faulty` and `fix` are each version's bucket starts."""
    total, used = sum(counts), [bucket for bucket, count in enumerate(counts) if count]
    strays = sum(counts[bucket] for bucket in used if faulty[bucket] != fix[bucket])
    width = max(1.25 * total, *(faulty[bucket] + counts[bucket] for bucket in used))
    titles = (f"Faulty: {strays or 'none'} of the {total} keys land outside", "Fix")
    with drawing.canvas(3.5) as figure:
        panels = zip(figure.subplots(2), titles, (faulty, fix), (WRONG, RIGHT), strict=True)
        for axes, title, starts, colour in panels:
            drawing.stage(axes, width, 3, title, colour)
            drawing.region(axes, (0, 0), (total, 3), "the buffer, in buckets by top byte")
            drawing.region(axes, (total, 0), (width - total, 3), "not ours")
            axes.vlines(total, 0, 3, color=drawing.INK, lw=2)
            for bucket in used:
                start, count = starts[bucket], counts[bucket]
                roomy = count / width > 0.13
                text = f"{bucket:#04x}\nstart = {start}" if roomy else ""
                shade = colour if faulty[bucket] != fix[bucket] else TORCH
                box(axes, (start + count / 2, 1.1), (count, 1.7), text, shade, size=10)
                if not roomy and count / width > 0.03:
                    label(axes, (start + count / 2, 1.1), f"{bucket:#04x}", rotation=90, size=9)
                if start != fix[bucket] and roomy:
                    label(axes, (fix[bucket] + count / 2, 1.1), "never\nwritten", GREY)
        return drawing.finish(
            figure,
            "the faulty last pass puts the bucket 0x7f just past the end of the buffer",
            "Evidence: reenacted. Where the last pass puts each bucket.",
        )
