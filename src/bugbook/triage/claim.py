"""Read what a report quotes as going wrong, as a signature that a run can be held to."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from bugbook.catalog.records import WRONG_VALUE, Signature, Symptom
from bugbook.core.errors import UsageError
from bugbook.triage import excerpts, quoted_output, signature, syntax
from bugbook.triage.excerpts import Excerpt
from bugbook.triage.extract.snippet import TYPOGRAPHY
from bugbook.verdict import obstacles
from bugbook.verdict.reasons import Errors
from bugbook.verdict.script import Script


class ClaimKind(StrEnum):
    CRASH = auto()
    ERROR = auto()
    HANG = auto()
    OUTPUT = auto()
    LEAK = auto()
    MEMORY = auto()
    SPEED = auto()
    FAILURE = auto()  # a traceback without its error
    WRONG = auto()  # the text quotes nothing
    NONE = auto()  # there is no text


@dataclass(frozen=True)
class Claim:
    """How a report says that its script fails."""

    kind: ClaimKind
    signature: Signature
    words: str = ""  # the reporter's own
    place: str = ""
    quoted: str = ""  # the output that the report shows, even where no run can be held to it


_CLASS = r"(?:[A-Z]\w*(?:Error|Exception|Failed)|Unsupported|Exception|GuardOn\w+|StopIteration)"
_ERROR = re.compile(
    rf"(?<![\w.])(?:(?:\w+\.)*({_CLASS})|torch\.[\w.]+\.([A-Z]\w+))(?:: +(\S.*)|:? *$)",
    re.MULTILINE,
)
# The lines with which a shell, a debugger or a sanitizer tells of each signal.
_SIGNALS = {
    "SIGSEGV": r"[Ss]egmentation fault|SIGSEGV|SIGBUS|Bus error|access violation"
    r"|(heap|stack)-(buffer-overflow|use-after-free)|double free or|(free|malloc)\(\): \w+",
    "SIGFPE": r"[Ff]loating[ -]point exception|SIGFPE",
    "SIGILL": r"[Ii]llegal (hardware )?instruction|SIGILL",
    "SIGABRT": r"\bAborted( \(core|:? ?\d*$)|SIGABRT|terminate called|IOT instruction",
}
# With these words, a quoted error may not be the script's own. They only withhold a claim.
_WANTS_AN_ERROR = re.compile(
    r"(?i)(should|(does|do|did) ?(n.t|not)|never|fails? to|expected to) (?!not)(\w+ )?"
    r"(rais|throw|error|reject)|\bno (error|exception) (is|was)|silently (accept|succe|pass|ignor)"
    r"|\bun-?comment"
)
_NOT_THE_BUG = Errors.NO_DEVICE | Errors.MACHINE | Errors.SET_UP
_MAX_ERRORS = 5
_RAISES = (Symptom.ASSERTION, Symptom.EXCEPTION)


def declared(what: str) -> Claim:
    """The claim that `--expect WHAT` makes."""
    named = {
        "crash": (ClaimKind.CRASH, Signature((Symptom.SIGNAL,))),
        "hang": (ClaimKind.HANG, Signature((Symptom.TIMEOUT,))),
        "leak": (ClaimKind.LEAK, WRONG_VALUE),
        "memory": (ClaimKind.MEMORY, WRONG_VALUE),
        "slow": (ClaimKind.SPEED, WRONG_VALUE),
    }
    try:
        if re.search(what, ""):
            raise UsageError(f"--expect {what!r} would match anything.")
    except re.error as error:
        raise UsageError(f"--expect {what!r} is not a regular expression: {error}.") from error
    anywhere = Signature((*_RAISES, Symptom.SIGNAL, Symptom.OUTPUT), what)
    return Claim(*named.get(what, (ClaimKind.ERROR, anywhere)), what, "--expect")


def read(source: str, around: Sequence[Excerpt]) -> tuple[Claim, str]:
    """The claim, and the script, changed to print any value that the claim is about."""
    relevant = [e for e in (*around, *excerpts.comments(source)) if not e.is_environment]
    seen = [excerpt for excerpt in relevant if not excerpt.is_expected]
    if crash := _crash(seen):
        return crash, source
    output = quoted_output.find(source, relevant)
    # Prose may mention an error in passing, so there it is the last resort.
    if output or Script.of(source).has_checks or any(map(quoted_output.is_mentioned, seen)):
        error = _error([excerpt for excerpt in seen if excerpt.kind != "prose"])
    else:
        error = _error(seen)
    wants_an_error = any(_WANTS_AN_ERROR.search(e.text) for e in relevant if e.kind != "quote")
    in_doubt = error and wants_an_error and "INTERNAL ASSERT" not in error.words
    handlers = quoted_output.error_handlers(syntax.parse(source))
    if error and not (handlers or in_doubt):
        return error, source
    # Of two calls, the one whose error is quoted may be the one that behaves.
    if output and not (error and "\n" not in output.text and (handlers > 1 or in_doubt)):
        wrong = replace(WRONG_VALUE, output=output.text)
        claim = Claim(ClaimKind.OUTPUT, wrong, output.text, output.place, output.text)
        return claim, syntax.with_prints(source, output.unprinted)
    if error and not in_doubt:
        return error, source
    shown = next((e.text.strip("\n") for e in seen[::-1] if e.kind == "quote"), "")
    _, traceback, rest = shown.rpartition("Traceback (most")
    if traceback and not _ERROR.search(rest):
        return Claim(ClaimKind.FAILURE, WRONG_VALUE, quoted=shown), source
    if error or any(excerpt.kind != "comment" for excerpt in relevant):
        return Claim(ClaimKind.WRONG, WRONG_VALUE, quoted=shown), source
    return Claim(ClaimKind.NONE, Signature()), source


def _crash(seen: Sequence[Excerpt]) -> Claim | None:
    found: dict[str, tuple[str, str]] = {}
    for excerpt in seen:
        text = excerpt.text
        if excerpt.kind == "prose":  # where only a shell's whole line, or code, is a quote
            text = "\n".join(re.findall(r"`[^`]+`|.*\(core dumped\)", text))
        for name, line in _SIGNALS.items():
            if words := re.search(line, text, re.MULTILINE):
                found.setdefault(name, (words[0], excerpt.place))
    if not found:
        return None
    patterns = [signature.of_a_signal(name) for name in found]
    patterns.append(rf"(?:with|by) signal:? (?:{'|'.join(found)}|Segm|Float|Abort|Bus)")  # a worker
    expected = Signature((Symptom.SIGNAL, Symptom.EXCEPTION), "|".join(patterns))
    return Claim(ClaimKind.CRASH, expected, *next(iter(found.values())))


def _error(seen: Sequence[Excerpt]) -> Claim | None:
    found = [(*error, excerpt.place) for excerpt in seen for error in _errors_in(excerpt)]
    # Where one of several is torch's own complaint about itself, the others are for contrast.
    found = [error for error in found if "INTERNAL ASSERT" in error[1]] or found
    # An assertion with no message could be any of them, and the script's checks count anyway.
    if not (found := [error for error in found if error[:2] != ("AssertionError", "")]):
        return None
    patterns = dict.fromkeys(signature.of_a_quote(*error[:2]) for error in found[:_MAX_ERRORS])
    expected = Signature(_RAISES, "|".join(patterns))
    kind, message, place = found[0]
    return Claim(ClaimKind.ERROR, expected, ": ".join(filter(None, (kind, message))), place)


def _errors_in(excerpt: Excerpt) -> Iterator[tuple[str, str]]:
    """The class and the message of each traceback's last error."""
    text = html.unescape(excerpt.text).translate(TYPOGRAPHY)
    if excerpt.kind == "comment" and not _ERROR.match(text):
        text = text.replace("\n", " ") if text.count("\n") < 2 else text
    last = None
    for found in _ERROR.finditer(text):
        before = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        kind, message = found[1] or found[2], (found[3] or "").partition("```")[0]
        in_code = re.search(r"\b(raise|except|class|import)\b", before) and excerpt.kind == "quote"
        if in_code or excerpts.says_expected(before) or (before.strip(" E") and not message):
            continue
        while (inner := _ERROR.match(message)) and inner[3]:  # one error that wraps another
            kind, message = inner[1] or inner[2], inner[3]
        if "`" in before:
            message = message.partition("`")[0]
        elif before.rstrip().endswith(('"', "'")):
            message = _up_to_closing(before.rstrip()[-1], message)
        if not message and excerpt.kind == "quote":  # numpy's begin on the next line
            below = text[found.end() :].split("\n")[1:2]
            message = below[0] if below and re.match("Not equal|Arrays are", below[0]) else ""
        last = kind, message.strip()
    if (
        last
        and not obstacles.find(": ".join(last), _NOT_THE_BUG)
        and last[0] != "ModuleNotFoundError"
    ):
        yield last


def _up_to_closing(quote: str, message: str) -> str:
    """Cut a message at its closing quote, passing over the quotes and apostrophes inside it."""
    inner = rf"(?<![^\s(\[=]){quote}[^{quote}]*{quote}|\b{quote}\b"
    closing = (found for found in re.finditer(f"{inner}|({quote})", message) if found[1])
    return next((message[: found.start()] for found in closing), message)
