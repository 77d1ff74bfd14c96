"""Describe a failure so that the description fits it on other releases, and fits little else."""

import re

from bugbook.catalog.records import Signature, Symptom
from bugbook.verdict.outcome import Outcome

_ENOUGH, _LONGEST = 40, 160  # characters of a message. Its tail is advice, which gets reworded.
_LONGEST_QUOTED = 90  # a quote is from another release, so less of it can be trusted
_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b)"
_VARIES = re.compile(
    r"""(?P<path>(?<![^\s"'(\[=])(?:[A-Za-z]:\\|~?/|\.\.?[/\\]|<scratch>|\w+/(?=[\w.-]+/))[^\s"':,)]+)"""
    r"|(?P<address>\b0x[\da-fA-F]+)"
    rf"|(?P<numbers>(?:(?<![\w.])|(?<=\dx)){_NUMBER}(?:[\s,\[\]]+{_NUMBER})*)"
    r"|(?P<names>\((?:[A-Za-z_][\w.]*, )+[A-Za-z_][\w.]*\))|(?P<quote>['\u2018\u2019])"
    r"|(?P<space>\s+)"
)
_ANY_NUMBERS = r"([-+\d.e, \[\]]|nan|inf)+"  # one, or a list of any length
_SOURCE_FILE = re.compile(r"\w+\.(?:cpp|cuh?|h|c|mm)$")
_HEAP = re.compile(r"free\(\)|alloc\(\)|malloc|corrupt|munmap_chunk|stack smashing")
# Damaged memory shows as any of these, by the luck of the heap.
_MEMORY_CORRUPTION = rf"^SIG(SEGV|BUS)|^SIGABRT: .*({_HEAP.pattern})"


def of(outcome: Outcome) -> Signature:
    """The signature of a failed run. Other runs give the empty one, which fits any failure."""
    if outcome.symptom is None:
        return Signature()
    if outcome.symptom is Symptom.TIMEOUT:
        return Signature((outcome.symptom,))
    describe = _signal if outcome.symptom is Symptom.SIGNAL else _error
    return Signature((outcome.symptom,), describe(outcome))


def of_a_signal(name: str) -> str:
    """The pattern for a crash that a report names."""
    return _MEMORY_CORRUPTION if name == "SIGSEGV" else f"^{name}"


def of_a_quote(kind: str, message: str) -> str:
    """The pattern for an error that a report quotes, which today's release may wrap in another."""
    message = re.split(r"\s*(?:\.\.\.|…)(?:\s|$)", message)[0]
    pattern = _loosened(message, _LONGEST_QUOTED)[0]
    if _is_distinctive(message):
        return pattern
    return rf"\b{kind}: \s*{pattern}" if message else rf"^{kind}(: )?$"


def _signal(outcome: Outcome) -> str:
    name, last_line = outcome.error, outcome.message
    if name in ("SIGSEGV", "SIGBUS") or (name == "SIGABRT" and _HEAP.search(last_line)):
        return _MEMORY_CORRUPTION
    if name != "SIGABRT" or not last_line:
        return f"^{name}"
    uncaught = re.search(r"what\(\): +(.+)", outcome.stderr)  # a C++ stack trace follows it
    return f"(?s)^SIGABRT: .*{_loosened(uncaught[1] if uncaught else last_line)[0]}"


def _error(outcome: Outcome) -> str:
    kind, message = outcome.error, outcome.message
    if not message:
        return rf"^{kind}(: )?$"
    first_line = not message.endswith(":")
    if not first_line:  # such as "backend='inductor' raised:", with the cause below it
        message += " " + outcome.stderr.rpartition(message)[2].strip().partition("\n")[0]
    pattern, whole = _loosened(message.strip())
    if outcome.symptom is Symptom.EXCEPTION and _is_distinctive(message):
        # torch refines its exceptions' classes, and adds advice, more often than it rewords.
        return rf"^[\w ]+: {pattern}"
    end = "$" if whole and first_line else ""
    return f"^{kind}: {pattern}{end}"


def _is_distinctive(message: str) -> bool:
    """Whether the message has words enough to identify an error without its class."""
    return len(re.findall("[a-z]", message)) > _ENOUGH / 2


def _loosened(message: str, longest: int = _LONGEST) -> tuple[str, bool]:
    """A pattern for the start of `message`, and whether it reaches the end."""
    text = message.partition(", please report a bug")[0][: 20 * longest]
    parts, position, kept = [], 0, 0
    for found in _VARIES.finditer(text):
        words, position = text[position : found.start()], found.end()
        parts.append(re.escape(words[:longest]))
        kept += len(words)
        if kept > longest or (kept > _ENOUGH and found["space"] and words.endswith(".")):
            return "".join(parts), False
        parts.append(_wildcard(found))
    tail = text[position:]
    return "".join(parts) + re.escape(tail[:longest]), text == message and len(tail) <= longest


def _wildcard(found: re.Match[str]) -> str:
    if found["path"]:
        file = _SOURCE_FILE.search(found["path"])
        return rf"\S*{re.escape(file[0])}" if file else r"\S+"
    if found["names"] or found["quote"]:  # a compiler's quotes are curly, and so are a browser's
        return r"\([^()]*\)" if found["names"] else "."
    if found["space"]:
        return " " if found["space"] == " " else r"\s+"
    return r"0x\w+" if found["address"] else _ANY_NUMBERS
