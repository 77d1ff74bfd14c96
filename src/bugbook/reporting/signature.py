"""Describe a failure so that the description fits it on other releases, and fits little else."""

import re

from bugbook.model import Outcome, Signature, Symptom

_LONGEST = 160  # characters of a message; its tail is advice, which gets reworded
_NUMBER = r"[-+]?(?:0x[\da-fA-F]+|\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b)"
_DRIFT = re.compile(
    r"""(?P<path>(?<![^\s"'(\[=])(?:[A-Za-z]:\\|~?/|\.\.?/|<scratch>|\w+/(?=[\w.-]+/))[^\s"':,)]+)"""
    rf"|(?P<numbers>(?<![\w.]){_NUMBER}(?:(?:[\s,\[\]]+|x){_NUMBER})*)"
    r"|(?P<space>\s+)"
)
_ANY_NUMBERS = r"(?:[-+\d.,\s\[\]xa-fA-F]|nan|inf)+"
_SOURCE_FILE = re.compile(r"\w+\.(?:cpp|cuh?|h|c|mm)$")
_HEAP = re.compile(r"free\(\)|[mr]e?alloc|corrupt|munmap_chunk|stack smashing")


def of(outcome: Outcome) -> Signature:
    """The empty signature, which matches any failure, when `outcome` is not a failure."""
    if outcome.symptom is None:
        return Signature()
    return Signature((outcome.symptom,), _pattern(outcome))


def _pattern(outcome: Outcome) -> str:
    if outcome.symptom is Symptom.TIMEOUT:
        return ""
    kind, _, message = outcome.detail.partition(": ")
    if outcome.symptom is Symptom.SIGNAL:
        # Damaged memory shows as any of these, by the luck of the heap.
        if kind in ("SIGSEGV", "SIGBUS") or (kind == "SIGABRT" and _HEAP.search(message)):
            return rf"^SIG(SEGV|BUS)|^SIGABRT: .*({_HEAP.pattern})"
        if kind != "SIGABRT":
            return f"^{kind}"
    if not message:
        return rf"^{kind}(: )?$"
    if message.endswith(":"):  # such as "backend='inductor' raised:", with the cause below it
        message += " " + outcome.stderr.rpartition(message)[2].strip().partition("\n")[0]
    message = message.partition(", please report a bug")[0]
    return f"^{kind}: {_loosened(message)}"


def _loosened(message: str) -> str:
    parts, position, kept = [], 0, 0
    for found in _DRIFT.finditer(message):
        parts.append(_literal(message[position : found.start()]))
        kept += found.start() - position
        position = found.end()
        if kept > _LONGEST or (kept > 40 and found["space"] and message[found.start() - 1] == "."):
            return "".join(parts)
        if found["path"]:
            file = _SOURCE_FILE.search(found["path"])
            parts.append(rf"\S*{_literal(file[0])}" if file else r"\S+")
        elif found["numbers"]:
            parts.append(_ANY_NUMBERS)
        else:
            parts.append(" " if found["space"] == " " else r"\s+")
    return "".join(parts) + _literal(message[position:])


def _literal(text: str) -> str:
    return re.escape(text[:_LONGEST])
