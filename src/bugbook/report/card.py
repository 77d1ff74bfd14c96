"""A bug's facts, for the card at the top of its notebook and for the site."""

from typing import Any

from bugbook.catalog.records import Bug
from bugbook.core import markup
from bugbook.releases import affected, history
from bugbook.releases.affected import Affected, Standing
from bugbook.releases.versions import parse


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
    """The card's rows, in Markdown. Those that bug.toml leaves out are empty."""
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


def untried(releases: Affected, record: history.ScriptHistory) -> str:
    ran = {result.release for result in record.results}
    never = releases.spans(release for release in releases.untried if release not in ran)
    return never and f"Not tried: {markup.escape(never)}."


def _affected(bug: Bug, releases: Affected) -> str:
    if not releases.brief:
        return ""
    sentences = [f"**{markup.escape(releases.brief)}.**"]
    seen, absent = (releases.that_are(standing) for standing in (Standing.SEEN, Standing.ABSENT))
    if fixed := releases.gone_by:
        sentences.append(f"Gone by {markup.escape(fixed)}.")
    if seen or absent:
        count = len(seen + absent)
        sentences.append(f"Reproduced on {len(seen) or 'none'} of {count} tested.")
    for url in dict.fromkeys(bug.reported.values()):
        names = " and ".join(
            name for name, its in bug.reported.items() if its == url and parse(name)
        )
        sentences.append(f"{markup.link(f'Reported on {names}' if names else 'The report', url)}.")
    if between := releases.that_are(Standing.LIKELY):
        sentences.append(f"Inferred for {len(between)} untested in between.")
    if unknown := releases.spans(releases.that_are(Standing.UNKNOWN)):
        sentences.append(f"Not tried, or no verdict: {markup.escape(unknown)}.")
    if between := releases.that_are(Standing.UNLIKELY):
        sentences.append(f"Not tested either: {len(between)} between unaffected releases.")
    return " ".join(sentences)
