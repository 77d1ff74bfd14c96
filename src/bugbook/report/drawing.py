"""The look that every figure shares, and the shapes that the mechanism figures are made of."""

import base64
import io
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from IPython.display import display

from bugbook.report.display import note

# On a new machine matplotlib says that it is building its font cache, and nbval compares that.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)

import matplotlib.style  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.colors import to_rgb  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.patches import FancyArrowPatch, Rectangle  # noqa: E402
from PIL import Image  # noqa: E402

# Okabe and Ito's palette, which most colour-blind readers can tell apart.
RIGHT, WRONG, TORCH, OTHER = "#009E73", "#D55E00", "#0072B2", "#CC79A7"
INK, GREY = "#222222", "#777777"
WIDTH = 6.6  # inches, so that the text can still be read at the width of a phone
_DPI = 170
_SHOWN_DPI = 104
_STYLE: Any = {
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "font.size": 10.5,
    "text.color": INK,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 11.5,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
}
Point = tuple[float, float]


@dataclass(frozen=True)
class Picture:
    """A finished figure. It needs no pyplot, so no backend setting can drop it."""

    png: bytes
    alt: str
    data: Mapping[str, object] = field(default_factory=dict)  # what it was drawn from
    caption: str = ""  # Markdown, which may depend on the machine

    def __repr__(self) -> str:
        return f"<Figure: {self.alt}>"

    def _repr_png_(self) -> tuple[str, dict[str, object]]:
        shown = {"width": round(WIDTH * _SHOWN_DPI), "alt": self.alt, **self.data}
        return base64.b64encode(self.png).decode(), shown

    def _ipython_display_(self) -> None:
        png, shown = self._repr_png_()
        display(
            {"image/png": png, "text/plain": repr(self)}, metadata={"image/png": shown}, raw=True
        )
        if self.caption:
            note(self.caption)


@contextmanager
def canvas(height: float) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(figsize=(WIDTH, height), layout="constrained")


def finish(figure: Figure, alt: str, evidence: str, **data: object) -> Picture:
    """Render a figure, with `evidence` under it. `alt` must be the same on every machine."""
    figure.supxlabel(evidence, fontsize=8.5, color="#666666", wrap=True)
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="tiff", dpi=_DPI)
    # A palette cuts the file to a third, which keeps the notebooks small.
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return Picture(small.getvalue(), alt, data)


def stage(axes: Axes, width: float, height: float, title: str = "", colour: str = INK) -> None:
    """Turn `axes` into a blank sheet to draw shapes on."""
    axes.set(xlim=(-0.01 * width, 1.01 * width), ylim=(-0.01 * height, 1.01 * height))
    axes.set_axis_off()
    axes.set_title(title, color=colour)


def tint(colour: str, strength: float = 0.16) -> tuple[float, float, float]:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


def box(
    axes: Axes, centre: Point, extent: Point, text: str = "", colour: str = GREY, **font: Any
) -> None:
    corner = (centre[0] - extent[0] / 2, centre[1] - extent[1] / 2)
    axes.add_patch(Rectangle(corner, *extent, facecolor=tint(colour), edgecolor=colour, lw=1.3))
    label(axes, centre, text, **font)


def region(axes: Axes, corner: Point, size: Point, name: str) -> None:
    """A named area, such as a device, for boxes to sit in."""
    axes.add_patch(Rectangle(corner, *size, facecolor="#F7F7F7", edgecolor="#CCCCCC", zorder=0))
    top_left = (corner[0], corner[1] + size[1])
    axes.annotate(name, top_left, (5, -5), textcoords="offset points", va="top", color=GREY)


def label(axes: Axes, centre: Point, text: str, colour: str = INK, **font: Any) -> None:
    axes.text(*centre, text, **{"ha": "center", "va": "center", "color": colour, **font})


def arrow(axes: Axes, start: Point, end: Point, colour: str = GREY, bend: float = 0) -> None:
    shape = {"arrowstyle": "-|>", "mutation_scale": 13, "connectionstyle": f"arc3,rad={bend}"}
    axes.add_patch(FancyArrowPatch(start, end, color=colour, lw=1.5, **shape))  # type: ignore[arg-type]
