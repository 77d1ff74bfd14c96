"""A draft for PyTorch's bug-report form, whose two fields are "Describe the bug" and "Versions"."""

import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bugbook.catalog.targets import Target
from bugbook.core import markup, privacy
from bugbook.core.errors import UsageError
from bugbook.core.markup import trim
from bugbook.process.command import run_process
from bugbook.process.limits import Limits
from bugbook.releases import history
from bugbook.releases.summary import group_by_output, spans
from bugbook.triage import standalone
from bugbook.verdict import wording
from bugbook.verdict.interpreter import IMPORT_SECONDS
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

GITHUB_LIMIT = 65_536  # characters in an issue's body
_KEPT_OUTPUT, _KEPT_TRACEBACK = 4_000, 30_000
# Older releases' collect_env crashes in an environment without pip, such as one made by uv.
_COLLECT_ENV = """
from torch.utils import collect_env

def get_pip_packages(*arguments, ask=collect_env.get_pip_packages):
    try:
        return ask(*arguments)
    except AttributeError:
        return "pip3", None

collect_env.get_pip_packages = get_pip_packages
collect_env.main()
"""


@dataclass(frozen=True)
class Draft:
    markdown: str
    advice: tuple[str, ...]  # for its author, and no part of the draft


def draft(target: Target, runner: Runner) -> Draft:
    standalone.check(target.source, target.name)
    snippet = privacy.scrub_script(target.source).rstrip() + "\n"
    record, advice = _record(target)
    print("Running the snippet.", file=sys.stderr)
    outcome = runner.run(replace(target, source=snippet)).scrubbed(snippet)
    standalone.check_outcome(outcome, target.name)
    print("Collecting the environment.", file=sys.stderr)
    environment = _collect_env(runner.python or Path(sys.executable), outcome)
    parts = [
        f"# {_plain(_title(target, outcome))}",
        "### 🐛 Describe the bug",
        *_facts(target),
        markup.fence(snippet, "python"),
        *_launcher(target),
        *_what_happened(outcome),
        *(_releases(target, record, outcome) if record else []),
        *_links(target),
        "### Versions",
        markup.fence(environment),
    ]
    markdown = "\n\n".join(parts) + "\n"
    if snippet.strip() != target.source.strip():
        advice.append("A home path, a name or a token was taken out of the snippet before it ran.")
    if outcome.reason is Reason.NO_LAUNCHER:
        advice.append("Make a folder with `bugbook new`, which starts its ranks, and give that.")
    elif outcome.verdict is not Verdict.REPRODUCED:
        advice.append(
            "The bug did not show in this run. Give the interpreter that has it with --python, "
            "so that the output and Versions are its own."
        )
    if re.search(r"torch\.(compile|_dynamo|_inductor)", snippet):
        advice.append("PyTorch has a form of its own for torch.compile bugs. Use that one.")
    if len(markdown) > GITHUB_LIMIT:
        advice.append("The draft is too long for GitHub. `bugbook new --minimize` may shorten it.")
    advice.append(
        "Nothing was posted. Read the draft, say in your own words what you expected, and search "
        "for duplicates: PyTorch wants a person to stand behind each report."
    )
    return Draft(markdown, tuple(advice))


def _plain(text: str) -> str:
    return markup.escape(privacy.scrub_output(text))


def _launcher(target: Target) -> Iterator[str]:
    if target.ranks > 1:
        yield f"Start it with `torchrun --nproc-per-node {target.ranks}`."


def _facts(target: Target) -> Iterator[str]:
    if not (bug := target.bug):
        return
    rows = {
        "": bug.fault,
        "**Trigger:** ": bug.trigger,
        "**Devices:** ": bug.devices,
        "**Workaround:** ": bug.workaround,
    }
    for label, text in rows.items():
        if text:
            yield label + markup.inline(privacy.scrub_output(text))


def _title(target: Target, outcome: Outcome) -> str:
    bug = target.bug
    if bug and bug.title != bug.id.replace("_", " "):
        return bug.title
    name = bug.title if bug else target.path.stem.replace("_", " ")
    headline = outcome.detail if len(outcome.detail) < 100 else f"{outcome.detail[:97]}..."
    return f"{name}: {headline}" if outcome.symptom else name


def _what_happened(outcome: Outcome) -> Iterator[str]:
    where = f"On torch {_plain(outcome.torch)}" if outcome.torch else "Here"
    if not outcome.took_place:
        yield f"{where} it could not run, which says nothing about the bug:"
        yield markup.fence(outcome.detail)
    else:
        yield f"{where} {_in_words(outcome)}."
        yield from _output(outcome)
    if outcome.evidence is Evidence.DRY_GPU:
        yield wording.DRY


def _in_words(outcome: Outcome) -> str:
    words = wording.what_happened(outcome)
    return _plain(f"{words} ({outcome.error})" if outcome.error else words)


def _output(outcome: Outcome) -> Iterator[str]:
    streams = trim(outcome.stdout, _KEPT_OUTPUT, "\n"), trim(outcome.stderr, _KEPT_TRACEBACK, "\n")
    if printed := "\n".join(filter(None, (stream.strip("\n") for stream in streams))):
        yield markup.fence(printed)


def _record(target: Target) -> tuple[history.ScriptHistory | None, list[str]]:
    recorded = history.load(target.bug.folder) if target.bug else {}
    if not (target.bug and target.path.name in recorded):
        return None, []
    if reason := history.stale(target.bug.folder).get(target.path.name):
        return None, [f"The releases in history.json are left out, because {reason}."]
    return recorded[target.path.name], []


def _releases(target: Target, record: history.ScriptHistory, here: Outcome) -> Iterator[str]:
    summary, every = record.summary, [result.release for result in record.results]
    if record.only_prints:
        for output, results in group_by_output(record.results).items():
            yield f"On {_plain(spans((result.release for result in results), every))} it prints:"
            yield markup.fence(privacy.scrub_output(output, target.source) or "(nothing)")
        return
    yield f"**Affected releases:** {_plain(record.affected)}."
    rows = {
        "Fails": summary.affected,
        "Passes": summary.clean,
        "No verdict": summary.undecided,
    }
    lines = [f"- {name}: {_plain(spans(found, every))}" for name, found in rows.items() if found]
    if flaky := [f"{r.release} ({r.failures} of {r.runs} runs)" for r in record.results if r.flaky]:
        lines.append(f"- Fails only at times: {_plain(', '.join(flaky))}")
    for change in summary.changes:
        if change.link:
            commits = markup.link(f"{change.before} to {change.after}", change.link)
            lines.append(f"- What {change.kind} it is among the commits from {commits}")
    dry = any(result.evidence is Evidence.DRY_GPU for result in record.results)
    how = "on stand-in GPUs, which run no kernel" if dry else "as is"
    lines.append(f"- Each release ran {how}, on {_plain(record.date)}")
    if any(" to " in spans(found, every) for found in rows.values()):
        lines.append(
            f"- The ranges take in only these releases: {_plain(', '.join(dict.fromkeys(every)))}"
        )
    yield "\n".join(lines)
    failures = [result for result in record.results if result.verdict is Verdict.REPRODUCED]
    if failures and here.verdict is not Verdict.REPRODUCED:
        recorded = failures[-1].scrubbed(target.source)
        release = _plain(f"{record.package} {recorded.version}")
        yield f"As recorded on {release}, {_in_words(recorded)}."
        yield from _output(recorded)


def _links(target: Target) -> Iterator[str]:
    if target.bug and target.bug.links:
        links = (markup.link(privacy.scrub(label), url) for label, url in target.bug.links.items())
        yield f"Related: {', '.join(links)}."


def _collect_env(python: Path, outcome: Outcome) -> str:
    with tempfile.TemporaryDirectory(prefix="bugbook-") as empty:  # so no ./torch is imported
        command = [str(python), "-c", _COLLECT_ENV]
        finished = run_process(command, Limits(IMPORT_SECONDS), cwd=Path(empty))
    start = finished.stdout.find("PyTorch version")
    if start >= 0:
        return privacy.scrub_output(finished.stdout[start:])
    why = finished.last_stderr_line or "it printed nothing"
    if not outcome.torch:
        raise UsageError(f"{python} cannot import torch: {why}")
    return privacy.scrub_output(f"PyTorch version: {outcome.torch}\ncollect_env failed: {why}")
