"""A bug's facts, for the card at the top of its notebook and for the site."""

from itertools import takewhile
from typing import Any

from bugbook.catalog import workarounds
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


def advice(bug: Bug) -> list[str]:
    """The paragraphs that a reader can act on, in Markdown. Those that a bug lacks are left out."""
    audit = "`bugbook audit -- python train.py` runs it unchanged, and gives the line if so."
    paragraphs = {
        "The cure.": _cure(bug),
        "The trigger.": markup.inline(bug.trigger),
        "The releases.": markup.escape(bug.affected or releases_line(affected.of(bug))),
        "Is your code affected?": audit if (bug.folder / "watch.py").exists() else "",
    }
    return [f"**{name}** {words}" for name, words in paragraphs.items() if words]


def _cure(bug: Bug) -> str:
    """The workaround's first sentence, its lines to paste, and then its limits."""
    if not (lines := workarounds.lines_of(bug)):
        return markup.inline(bug.workaround)
    lead, stop, limits = bug.workaround.partition(". ")
    parts = markup.inline(lead + stop.strip()), markup.fence(lines, "python"), markup.inline(limits)
    return "\n\n".join(parts).strip()


def rows(bug: Bug) -> dict[str, str]:
    """The rows of the table under those. Those that bug.toml leaves out are empty."""
    links = ", ".join(markup.link(*link) for link in bug.links.items())
    status = bug.status and f"{bug.status.capitalize()}. "
    return {
        "Cause": markup.inline(bug.fault),
        "Devices": markup.inline(bug.devices),
        "Upstream": f"{status}{links}".strip(),
    }


def releases_line(releases: Affected) -> str:
    """The releases that have the bug, and the one to upgrade to."""
    having = releases.that_are(Standing.SEEN, Standing.REPORTED)
    if not having:
        return releases.brief and f"{releases.brief[:1].upper()}{releases.brief[1:]}."
    before = list(takewhile(lambda name: name != having[0], releases.standings))
    is_the_first = bool(before) and releases.standings[before[-1]] is Standing.ABSENT
    earlier = "" if is_the_first else ", and perhaps earlier"
    upgrade = releases.gone_by and f"Upgrade to {releases.gone_by} or later."
    return f"{releases.brief}{earlier}. {upgrade or 'No release is known to fix it.'}"


def how_known(bug: Bug, record: history.ScriptHistory) -> str:
    """What the strip of releases leaves out: those not run, and those known from reports."""
    releases = affected.derive(record.summary, (), record.package)
    ran = {result.release for result in record.results}
    never = releases.spans(release for release in releases.untried if release not in ran)
    sentences = [f"Not tried: {markup.escape(never)}."] if never else []
    if record.script == bug.repro.name and (names := list(filter(parse, bug.reported))):
        links = (markup.link(name, bug.reported[name]) for name in names)
        sentences.append(f"Reported on {' and '.join(links)}.")
    return " ".join(sentences)
