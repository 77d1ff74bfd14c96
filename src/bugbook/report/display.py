"""Show text in a notebook, and put outcomes into Markdown.

nbval compares plain text and skips Markdown. So what is the same on every machine goes out as
both, and what describes this machine goes out as Markdown alone.
"""

from IPython.display import display

from bugbook.core import host, markup
from bugbook.measure import units
from bugbook.verdict import wording
from bugbook.verdict.outcome import Evidence, Outcome, Usage, Verdict
from bugbook.verdict.reasons import Reason

KEY = (
    "*Each result names its evidence. **real** is an unmodified PyTorch on real hardware. "
    "**reenacted** is our own code, with the mistake in it. **dry-gpu** is an unmodified CUDA "
    "build on a simulated GPU: its checks, allocations and launches are real, but no kernel runs.*"
)


def note(markdown: str, **record: object) -> None:
    """Show prose about this machine. `record` is stored beside it, for `bugbook run` to collect."""
    display({"text/markdown": markdown}, metadata={"bugbook": record} if record else {}, raw=True)


def fixed(markdown: str, plain: str | None = None) -> None:
    """Show text that must be the same on every machine."""
    display({"text/markdown": markdown, "text/plain": plain or markdown}, raw=True)


def describe(outcome: Outcome, where: str) -> str:
    """A verdict in Markdown, with its evidence and what the script printed."""
    where = markup.escape(where)
    verdict = f"**{outcome.verdict}**: {markup.escape(wording.what_happened(outcome))}"
    if outcome.reason is Reason.CHECKS_NOTHING:
        verdict = "It ran to the end"
    # A run that could not happen is evidence of nothing.
    source = f"Evidence: {outcome.evidence};" if outcome.took_place else "On"
    lines = [f"{verdict}. *{source} {where}.*"]
    printed = (outcome.stdout + outcome.stderr).strip()
    if not outcome.took_place:
        printed = outcome.failure
    elif outcome.symptom and outcome.detail not in printed:
        # A signal or a timeout does not name itself. Its detail repeats the last line printed.
        printed = printed.removesuffix(outcome.message).rstrip()
        printed = f"{printed}\n{outcome.detail}".strip()
    if printed:
        lines.append(markup.fence(markup.trim(printed)))
    return "\n\n".join(lines)


def brief(outcome: Outcome) -> str:
    """A verdict in one line, for the card."""
    words = f"**{outcome.verdict}**: {markup.escape(wording.what_happened(outcome, 'the repro'))}"
    if outcome.verdict is Verdict.CANNOT_RUN:
        return words
    return f"{words} (evidence: {outcome.evidence})"


def usage(used: Usage, where: str) -> str:
    grown = units.size(used.peak_bytes - used.import_bytes)
    rows = [
        ("Time", units.duration(used.seconds), units.duration(used.import_seconds)),
        ("Peak resident memory", f"{grown} more", units.size(used.import_bytes)),
    ]
    if used.gpu_bytes is not None:
        rows.append(("Peak tensor memory on the GPU", units.size(used.gpu_bytes), ""))
    table = markup.table(["Cost", "The repro itself", "Importing torch, before it"], rows)
    return f"{table}\n\nFrom the same run, in a fresh process ({markup.escape(where)})."


def hardware(outcome: Outcome, gpu: str) -> str:
    """What did the work of a run on this machine. `gpu` names the real one, if that is known."""
    if outcome.evidence is Evidence.DRY_GPU:
        return f"a dry GPU on {host.processor_name()}"
    return (gpu or "a GPU") if outcome.used_a_real_gpu else host.processor_name()


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
