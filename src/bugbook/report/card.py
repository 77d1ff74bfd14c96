"""A bug's facts, for the card at the top of its notebook and for the site."""

from typing import Any

from bugbook.core import markup
from bugbook.core.records import Bug
from bugbook.releases import affected, history
from bugbook.releases.affected import Affected, Standing


def facts(bug: Bug) -> dict[str, Any]:
    """What the site's index needs. The card stores it, so that it travels with the notebook."""
    releases = affected.of(bug)
    results = [result for record in history.load(bug.folder).values() for result in record.results]
    errors = [result.failure for result in results if result.verdict == "reproduced"]
    return {
        **{name: getattr(bug, name) for name in ("title", "fault", "kind", "status", "trigger")},
        "affected": bug.affected or releases.brief,
        "package": releases.package,
        "releases": dict(releases.standings),
        "keywords": list(dict.fromkeys([*bug.keywords, *errors])),
    }


def rows(bug: Bug) -> dict[str, str]:
    """In Markdown. The rows that bug.toml leaves out are empty."""
    links = ", ".join(markup.link(*link) for link in bug.links.items())
    status = bug.status and f"**{bug.status.capitalize()}.** "
    return {
        "Trigger": markup.inline(bug.trigger),
        "Devices": markup.inline(bug.devices),
        "Affected": markup.escape(bug.affected) or _affected(bug, affected.of(bug)),
        "Workaround": markup.inline(bug.workaround),
        "Cause": markup.inline(bug.fault),
        "Upstream": f"{status}{links}".strip(),
    }


def untried(releases: Affected, record: history.Record) -> str:
    ran = {result.release for result in record.results}
    never = releases.spans(release for release in releases.untried if release not in ran)
    return never and f"Not tried: {markup.escape(never)}."


def _affected(bug: Bug, releases: Affected) -> str:
    if not releases.brief:
        return ""
    sentences = [f"**{markup.escape(releases.brief)}.**"]
    for url in dict.fromkeys(bug.reported.values()):
        names = ", ".join(name for name, its in bug.reported.items() if its == url)
        sentences.append(f"{markup.link('Reported', url)} on {markup.escape(names)}.")
    seen, absent = (releases.that_are(standing) for standing in (Standing.SEEN, Standing.ABSENT))
    if seen or absent:
        sentences.append(
            f"The repro fails on {len(seen) or 'none'} of the {len(seen + absent)} releases "
            "that gave a verdict."
        )
    if releases.untried:
        sentences.append(
            f"Not tried, or no verdict: {markup.escape(releases.spans(releases.untried))}."
        )
    return " ".join(sentences)
