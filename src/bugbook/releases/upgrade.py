"""Compare the bugs of two releases of torch, from the histories."""

from collections.abc import Mapping, Sequence

from bugbook.core.errors import UsageError
from bugbook.releases.affected import Affected, Standing
from bugbook.releases.summary import PUBLISHED
from bugbook.releases.versions import release_of, select

_HAS_IT = (Standing.SEEN, Standing.REPORTED, Standing.LIKELY)
_LACKS_IT = (Standing.ABSENT, Standing.UNLIKELY)


def releases_in(text: str) -> list[str]:
    """One or two releases, in the order given. A minor release stands for its last patch."""
    items = [release_of(item.strip()) for item in text.strip().rstrip(",").split(",")]
    if len(items) > 2 or any(".." in item or item == "all" for item in items):
        raise UsageError(f"--torch takes one release or two, as in 2.6,2.14, and not {text!r}.")
    releases = [select(item, lambda: PUBLISHED)[-1] for item in items]
    for release in set(releases) - set(PUBLISHED):
        raise UsageError(f"torch {release} is not a known release. The newest is {PUBLISHED[-1]}.")
    return releases


def concerns(affected: Affected, releases: Sequence[str]) -> bool:
    """Whether any of these releases has the bug, or may have it."""
    of_torch = affected.package == "torch"
    return of_torch and any(affected.standings[name] not in _LACKS_IT for name in releases)


def changes(bugs: Mapping[str, Affected], releases: Sequence[str]) -> dict[str, list[str]]:
    """The bugs that going from the first release to the second cures, and those that it brings."""
    if len(releases) < 2:
        return {}

    def only_in(having: str, lacking: str) -> list[str]:
        return [
            name
            for name, its in bugs.items()
            if its.standings[having] in _HAS_IT and its.standings[lacking] in _LACKS_IT
        ]

    old, new = releases
    return {"cures": only_in(old, new), "brings": only_in(new, old)}
