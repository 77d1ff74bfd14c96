"""Which releases have a bug, by its history and by the reports that its bug.toml cites."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from bugbook.catalog.records import Bug
from bugbook.catalog.targets import resolve
from bugbook.core.errors import UsageError
from bugbook.releases import history
from bugbook.releases.summary import PUBLISHED, Summary, spans, summarise
from bugbook.releases.versions import order, parse


class Standing(StrEnum):
    """What is known about whether one release has the bug."""

    SEEN = "seen"  # the repro reproduced it
    REPORTED = "reported"  # a cited report names the release, and the repro gave no verdict on it
    LIKELY = "likely"  # no verdict, but the nearest known release on each side has the bug
    ABSENT = "absent"
    UNLIKELY = "unlikely"  # no verdict, but the nearest known release on each side is free of it
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Affected:
    standings: Mapping[str, Standing]  # of every known release, oldest first
    elsewhere: Sequence[str] = ()  # reported builds that are not releases
    package: str = "torch"

    def that_are(self, *standings: Standing) -> list[str]:
        return [release for release, its in self.standings.items() if its in standings]

    @property
    def untried(self) -> list[str]:
        """Releases that were not run, or gave no verdict."""
        return self.that_are(Standing.LIKELY, Standing.UNLIKELY, Standing.UNKNOWN)

    @property
    def gone_by(self) -> str:
        """The first release that passes, after the last one that is known to have the bug."""
        known = self.that_are(Standing.SEEN, Standing.REPORTED, Standing.ABSENT)
        having = [place for place, name in enumerate(known) if self.standings[name] != "absent"]
        return next(iter(known[having[-1] + 1 :]), "") if having else ""

    def spans(self, releases: Iterable[str]) -> str:
        return spans(releases, list(self.standings))

    @property
    def brief(self) -> str:
        """The affected releases, such as "2.11.0 to 2.13.0", with the untried ones in between."""
        having = self.that_are(Standing.SEEN, Standing.REPORTED, Standing.LIKELY)
        words = "; ".join(filter(None, (self.spans(having), *self.elsewhere)))
        if not words and self.that_are(Standing.ABSENT):
            words = "no release that was tried"
        return f"{self.package} {words}" if having and self.package != "torch" else words


def of(bug: Bug) -> Affected:
    histories = []
    for name in ("repro.py", *bug.also):
        # A script in the middle of an edit must not stop a list of all the bugs.
        with suppress(UsageError):
            histories.append(history.current(resolve(str(bug.folder / name), with_files=False)))
    results = [result for one in histories if one for result in one.results]
    return derive(summarise(results), bug.reported, results[0].package if results else "torch")


def derive(summary: Summary, reported: Iterable[str], package: str = "torch") -> Affected:
    reported = list(reported)
    known = dict.fromkeys(filter(parse, reported), Standing.REPORTED)
    known |= dict.fromkeys(summary.clean, Standing.ABSENT)
    known |= dict.fromkeys(summary.affected, Standing.SEEN)
    every = {*known, *summary.undecided, *(PUBLISHED if package == "torch" else ())}
    oldest_first = sorted(known, key=order)
    versions = list(map(order, oldest_first))

    def standing(release: str) -> Standing:
        place = bisect(versions, order(release))
        if place in (0, len(versions)):
            return Standing.UNKNOWN
        clean = [known[name] for name in oldest_first[place - 1 : place + 1]].count(Standing.ABSENT)
        return (Standing.LIKELY, Standing.UNKNOWN, Standing.UNLIKELY)[clean]

    standings = {name: known.get(name) or standing(name) for name in sorted(every, key=order)}
    return Affected(standings, [name for name in reported if not parse(name)], package)
