"""What an audit saw: as data, as text and as JSON."""

import linecache
import os
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bugbook.auditing import watchers
from bugbook.catalog import workarounds
from bugbook.catalog.records import Bug
from bugbook.core import stored
from bugbook.releases.versions import order

Message = Mapping[str, Any]

_LIMITS = (
    "Not seen: the inside of kernels that torch.compile generates, and any Python that was "
    "started with -E, -I or -S."
)


@dataclass
class Hit:
    """One bug at one line, over all threads and processes."""

    bug: str
    title: str
    file: str  # empty where no line of the program was running
    line: int
    source: str  # the text of that line
    user_file: str | None  # the user's own line, where `file` is in an installed library
    user_line: int | None
    calls: int
    seen: str
    silent: bool
    workaround: str
    workaround_code: str
    fixed_in: str | None
    notebook: str | None

    @property
    def headline(self) -> str:
        return f"{_place(self.file, self.line)}: {self.bug}: {self.seen}"


class Audit:
    """Its `hits` come with silent wrong results first. Printing it gives the whole account."""

    def __init__(self, bugs: Mapping[str, Bug], ignored: Collection[str] = ()) -> None:
        self._bugs, self._ignored_bugs = bugs, ignored
        self.watched = [name for name, bug in bugs.items() if watchers.file_of(bug)]
        self.torch: list[str] = []  # the versions that were watched
        self.not_watched: dict[str, list[str]] = {}  # each bug, with the reasons
        self._hits: dict[tuple[str, str, int], Hit] = {}
        self._sampled: dict[tuple[str, str, int], None] = {}

    @property
    def hits(self) -> list[Hit]:
        return [hit for hit in self._in_order() if hit.bug not in self._ignored_bugs]

    @property
    def ignored(self) -> list[Hit]:
        return [hit for hit in self._in_order() if hit.bug in self._ignored_bugs]

    def add(self, message: Message) -> Hit | None:
        """Take in a watcher's message. Return its hit if that is new, and not ignored."""
        if message["kind"] == "began":
            self.torch = sorted({*self.torch, message["torch"]})
        elif message["kind"] == "unwatched":
            self.cannot_watch(message["bug"], message["why"])
        elif message["kind"] == "sampled":
            self._sampled[_key(message)] = None
        elif message["kind"] == "moved":
            old, new = ((message["bug"], *message[end]) for end in ("old", "new"))
            if old in self._hits and new in self._hits:
                self._hits[new].calls += self._hits.pop(old).calls
        elif known := self._hits.get(_key(message)):
            known.calls += message["calls"]
        else:
            hit = self._hits[_key(message)] = _hit_of(
                message, self._bugs[message["bug"]], self.torch
            )
            return None if hit.bug in self._ignored_bugs else hit
        return None

    def cannot_watch(self, bug: str, why: str) -> None:
        if why not in self.not_watched.setdefault(bug, []):
            self.not_watched[bug].append(why)

    def to_json(self) -> str:
        names = ("torch", "hits", "ignored", "watched", "not_watched")
        return stored.to_json({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        by_bug: dict[str, list[Hit]] = {}
        for hit in self.hits:
            by_bug.setdefault(hit.bug, []).append(hit)
        paragraphs = [_describe(hits, self._bugs[bug].devices) for bug, hits in by_bug.items()]
        paragraphs.append("\n".join(self._closing_lines()))
        # A terminal must not obey a file's name or an error's message.
        return "".join(c if c.isprintable() or c == "\n" else " " for c in "\n\n".join(paragraphs))

    def _in_order(self) -> list[Hit]:
        return sorted(self._hits.values(), key=lambda hit: (not hit.silent, hit.file, hit.line))

    def _closing_lines(self) -> Iterator[str]:
        found = {0: "No hit", 1: "1 hit"}.get(len(self.hits), f"{len(self.hits)} hits")
        yield f"{found}. Watched for {len(self.watched)} bugs on torch {', '.join(self.torch)}."
        for hit in self.ignored:
            yield f"Ignored: {hit.headline}"
        for bug, file, line in (key for key in self._sampled if key not in self._hits):
            yield f"To save time, only some calls were examined for {bug} at {_place(file, line)}."
        by_reason: dict[str, list[str]] = {}
        for bug, reasons in self.not_watched.items():
            for why in reasons:
                by_reason.setdefault(why, []).append(bug)
        for why, bugs in by_reason.items():
            yield f"Not watched: {', '.join(bugs)} ({why})."
        yield _LIMITS


def _key(message: Message) -> tuple[str, str, int]:
    return message["bug"], message["file"], message["line"]


def _hit_of(message: Message, bug: Bug, versions: list[str]) -> Hit:
    fixed_in = watchers.fixed_in(bug)
    # A hit on a release that should be free of it gets no advice to upgrade.
    is_ahead = all(order(fixed_in or "") > order(version) for version in versions)
    return Hit(
        **{name: value for name, value in message.items() if name != "kind"},
        source=linecache.getline(message["file"], message["line"]).strip(),
        title=bug.title,
        silent="silent" in bug.kind.lower(),
        workaround=bug.workaround,
        workaround_code=workarounds.lines_of(bug),
        fixed_in=fixed_in if is_ahead else None,
        notebook=watchers.page_of(bug),
    )


def _describe(hits: list[Hit], devices: str) -> str:
    """One bug's hits, and then its cure."""
    lines = []
    for hit in hits:
        lines.append(f"{_place(hit.file, hit.line)}: {hit.source}".removesuffix(": "))
        if hit.user_file and hit.user_line:
            lines.append(f"  Reached from {_place(hit.user_file, hit.user_line)}.")
        first = "Once" if hit.calls == 1 else f"In the first of {hit.calls:,} such calls"
        lines += [f"  {line}" for line in _wrap(f"{first}, {hit.seen}.")]
    hit = hits[0]
    if devices:
        lines += _wrap(f"Devices: {devices}")
    if hit.workaround:
        lines += _wrap(f"Workaround: {hit.workaround}")
    lines += textwrap.indent(hit.workaround_code, "    ").splitlines()
    lines.append(f"Fixed in {hit.fixed_in}." if hit.fixed_in else "No release is known to fix it.")
    if hit.notebook:
        lines.append(f"See {_short(hit.notebook)}")
    return "\n".join([f"{hit.title} [{hit.bug}]", textwrap.indent("\n".join(lines), "  ")])


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)


def _place(file: str, line: int) -> str:
    return f"{_short(file)}:{line}" if file else "inside torch"


def _short(path: str) -> str:
    return path.removeprefix(f"{os.getcwd()}/")  # noqa: PTH109
