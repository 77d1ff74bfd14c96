"""Find the releases in which a bug came and went.

A bug can come back, so this lists every change instead of searching for one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

from bugbook.releases.result import Result
from bugbook.releases.versions import order, parse
from bugbook.verdict.outcome import Verdict

_COMPARE = "https://github.com/pytorch/pytorch/compare/v{}...v{}"
# The last patch of each of torch's minor releases, counting from 1.0 and from 2.0.
_LAST_PATCHES = {
    1: (1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 2, 0, 1, 1),
    2: (1, 2, 2, 1, 1, 1, 0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0),
}
_RELEASES = [
    (major, minor, patch)
    for major, lasts in _LAST_PATCHES.items()
    for minor, last in enumerate(lasts)
    for patch in range(last + 1)
]
PUBLISHED = [".".join(map(str, release)) for release in _RELEASES]
_NEXT = dict(pairwise([(0, 4, 1), *_RELEASES]))


@dataclass(frozen=True)
class Change:
    kind: Literal["broke", "fixed"]
    before: str  # the last release with the old verdict
    after: str  # the first release with the new one
    undecided: tuple[str, ...] = ()  # releases between them that ran to neither verdict
    package: str = "torch"

    @property
    def exact(self) -> bool:
        """Whether it is known that no release came between the two."""
        before, after = order(self.before), order(self.after)
        if self.undecided or before.is_prerelease or after.is_prerelease:
            return False
        patched = (before.major, before.minor, before.micro + 1)
        known = _NEXT.get((before.major, before.minor, before.micro))
        return after.release in (patched, known if self.package == "torch" else patched)

    @property
    def link(self) -> str | None:
        """Upstream's commits between the two. A nightly or a source build has no tag."""
        tagged = not (order(self.before).is_prerelease or order(self.after).is_prerelease)
        if self.package != "torch" or not tagged:
            return None
        return _COMPARE.format(self.before, self.after)

    def __str__(self) -> str:
        if self.exact:
            return f"{self.kind} in {self.after}"
        known = self.package == "torch" and order(self.before).release in _NEXT
        if self.undecided:
            gap = f"no verdict on {', '.join(self.undecided)}"
        elif known:
            gap = "releases between them were not run"
        else:
            gap = "any releases between them were not run"
        return f"{self.kind} after {self.before}, by {self.after} ({gap})"


@dataclass(frozen=True)
class Summary:
    affected: tuple[str, ...]
    clean: tuple[str, ...]
    undecided: tuple[str, ...]  # every build of these was cannot-run or different
    changes: tuple[Change, ...]

    def __str__(self) -> str:
        """The changes in words, such as "broke in 2.1.0; fixed in 2.2.0"."""
        decided = sorted(self.affected + self.clean, key=order)
        if not decided:
            return "no release gave a verdict"
        if not self.changes:
            word = "reproduced" if self.affected else "absent"
            if len(decided) <= 2:
                return f"{word} on {' and '.join(decided)}"
            span = f"{decided[0]} to {decided[-1]}"
            return f"{word} on all {len(decided)} releases with a verdict, {span}"
        parts = list(map(str, self.changes))
        if decided[0] in self.affected:
            parts.insert(0, f"already in {decided[0]}, the oldest release with a verdict")
        if decided[-1] in self.affected and decided[-1] != self.changes[-1].after:
            parts.append(f"still in {decided[-1]}")
        return "; ".join(parts)


def summarise(results: Iterable[Result]) -> Summary:
    """Sum up one script's results. A release has the bug if any build of it does."""
    verdicts: dict[str, set[Verdict]] = {}
    package = "torch"
    for result in sorted(results, key=lambda result: order(result.version)):
        package = result.package
        if parse(result.version):
            verdicts.setdefault(result.release, set()).add(result.verdict)
    releases = list(verdicts)
    has_bug = {
        release: Verdict.REPRODUCED in seen
        for release, seen in verdicts.items()
        if seen & {Verdict.REPRODUCED, Verdict.ABSENT}
    }
    changes = [
        Change(
            "broke" if has_bug[after] else "fixed",
            before,
            after,
            tuple(releases[releases.index(before) + 1 : releases.index(after)]),
            package,
        )
        for before, after in pairwise(has_bug)
        if has_bug[before] != has_bug[after]
    ]
    return Summary(
        affected=tuple(release for release in has_bug if has_bug[release]),
        clean=tuple(release for release in has_bug if not has_bug[release]),
        undecided=tuple(release for release in releases if release not in has_bug),
        changes=tuple(changes),
    )


def group_by_output(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results that ran to their end, by what they printed, in order of first release."""
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: order(result.version)):
        if result.ran_to_its_end:
            groups.setdefault(result.stdout, []).append(result)
    return groups


def spans(chosen: Iterable[str], among: Sequence[str]) -> str:
    """Fold neighbours in `among` into ranges, such as "1.7.0, 2.1.0 to 2.5.1"."""
    members = set(chosen)
    runs = [list(run) for inside, run in groupby(among, members.__contains__) if inside]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
