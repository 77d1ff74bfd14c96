"""Put text into Markdown so that it stays text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote


def escape(text: str) -> str:
    """One line of plain text. Entities, because Jupyter reads `\\(` and `\\[` as mathematics."""
    special = r"[\\`*\[\]<>&|$~#@]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def fence(text: str, language: str = "text") -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{language}\n{text.rstrip()}\n{ticks}"


def link(label: str, url: str) -> str:
    return f"[{escape(label)}]({quote(url, safe=':/?#&=%+')})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = (header, [":--"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
