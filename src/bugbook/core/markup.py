"""Put text into Markdown so that it stays text."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

KEPT_CHARACTERS = 4000  # of each stream that a repro printed


def escape(text: str) -> str:
    """Make one line of plain text, with entities, since Jupyter reads `\\(` and `\\[` as TeX."""
    special = r"[\\`*\[\]<>&|$~#@]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def inline(text: str) -> str:
    """Like `escape`, but what stands between backticks is shown as code."""
    tick = "(?<!&#96;)&#96;(?!&#96;)"  # one alone, as `escape` writes it
    return re.sub(f"{tick}(.+?){tick}", r"<code>\1</code>", escape(text))


def fence(text: str, language: str = "text") -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{language}\n{text.rstrip()}\n{ticks}"


def link(label: str, url: str) -> str:
    return f"[{escape(label)}]({quote(url, safe=':/?#&=%+')})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, of cells that are Markdown already."""
    lines = (header, [":--"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def trim(text: str, kept: int = KEPT_CHARACTERS, separator: str = "\n") -> str:
    """Cut the middle out of a long text. A digest keeps apart those that differ only there."""
    if len(text) <= kept:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    note = f"[{len(text) - kept:,} characters left out, digest {digest}]"
    return separator.join((text[: kept // 2], note, text[-kept // 2 :]))
