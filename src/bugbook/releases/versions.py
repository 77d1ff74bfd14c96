"""Name and order releases, and read the SPEC that chooses among them."""

import re
from collections.abc import Callable, Iterable

from packaging.version import InvalidVersion, Version

from bugbook.core.errors import UsageError

_NUMBER = r"v?(\d{1,4}(?:\.\d{1,4}){0,2})"
_SPEC_HELP = "Write 2.1.0,2.5.1 or 1.13..2.14 or all."
_OLDEST = (1, 0, 0)  # where `all` starts: nothing older installs on a Python that can be had


def release_of(version: str) -> str:
    """The release that a build belongs to: 2.1.0 for 2.1.0+cpu and for 2.1.0.post100."""
    return re.sub(r"(\.post\d+)?(\+.*)?$", "", version, count=1)


def parse(version: str) -> Version | None:
    try:
        return Version(release_of(version))
    except InvalidVersion:
        return None


def order(version: str) -> Version:
    """A sort key. What is not a version comes first."""
    return parse(version) or Version("0")


def select(spec: str, published: Callable[[], Iterable[str]], package: str = "torch") -> list[str]:
    """The releases that `spec` names, oldest first.

    `published` is asked only when the spec has more than whole versions, and only once the spec is
    known to be well formed. `2.1` stands for every 2.1.x, alone or as the end of a range.
    """
    texts = [item.strip() for item in spec.strip().rstrip(",").split(",")]
    # Other packages have versions such as 2.0rc1 and 4.8.1.78.
    is_torch = package == "torch"
    verbatim = {t for t in texts if not is_torch and parse(t) and not re.fullmatch(_NUMBER, t)}
    items = [_bounds(text, _OLDEST if is_torch else ()) for text in texts if text not in verbatim]
    chosen = verbatim | {_name(low) for _, low, high in items if low == high and len(low) == 3}
    ranges = [(text, low, high) for text, low, high in items if low != high or len(low) < 3]
    known = {name: order(name).release for name in published()} if ranges else {}
    for text, low, high in ranges:
        inside = {n for n, v in known.items() if low <= (*v, 0, 0) and v[: len(high)] <= high}
        if not inside:
            ends = sorted(known, key=order)
            span = f" They go from {ends[0]} to {ends[-1]}." if known else ""
            raise UsageError(f"no release of {package} matches {text!r}.{span}")
        chosen |= inside
    return sorted(chosen, key=order)


def _bounds(item: str, oldest: tuple[int, ...]) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """The item with its lowest and highest version. An empty tuple is no bound."""
    if item.lower() == "all":
        return item, oldest, ()
    if found := re.fullmatch(_NUMBER, item):
        return item, _numbers(found[1]), _numbers(found[1])
    found = re.fullmatch(rf"(?:{_NUMBER})?\s*\.\.\s*(?:{_NUMBER})?", item)
    if not found or not any(found.groups()):
        raise UsageError(f"{item!r} is not a release or a range of releases. {_SPEC_HELP}")
    low, high = _numbers(found[1]) or oldest, _numbers(found[2])
    if low[: len(high)] > high:
        raise UsageError(f"the range {item!r} runs backwards. {_SPEC_HELP}")
    return item, low, high


def _numbers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, text.split("."))) if text else ()


def _name(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
