"""Shrink a repro by deleting statements, for as long as it goes on failing in the same way."""

import ast
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from bugbook.catalog.records import Repro, Symptom
from bugbook.core.errors import UsageError
from bugbook.scaffold import failure
from bugbook.triage import standalone, syntax
from bugbook.verdict.outcome import Outcome, Verdict
from bugbook.verdict.runner import Runner

_VERIFIED = 3  # candidates to try in a fresh process, from the smallest up


def minimize(repro: Repro, outcome: Outcome, runner: Runner, seconds: float) -> tuple[str, str]:
    """The smaller script, or the repro's own, and a sentence that says which and why."""
    source = repro.source
    if outcome.verdict is Verdict.DIFFERENT:
        return source, "Not minimized: it fails here, but not as the report says."
    if outcome.symptom is None:
        return source, "Not minimized: it does not fail here, so there is no failure to keep."
    if outcome.symptom is Symptom.OUTPUT:
        return source, "Not minimized: a script can print the same for the wrong reason."
    if outcome.symptom is Symptom.TIMEOUT:
        return source, "Not minimized: one endless loop cannot be told from another."
    deadline = time.monotonic() + seconds
    # A deletion may leave an endless loop, which must not use up the whole budget.
    trial = replace(repro, seconds=min(repro.seconds, max(seconds / 4, 1)))
    with runner.sharing_import() as run:

        def fails(candidate: str) -> bool:
            return run(replace(trial, source=candidate)).verdict is Verdict.REPRODUCED

        found = shrink(source, outcome, fails, deadline)
    spent = f" before its {seconds:g} s ran out" if time.monotonic() > deadline else ""
    for candidate in found[::-1][:_VERIFIED]:
        if runner.run(replace(repro, source=candidate)).verdict is Verdict.REPRODUCED:
            return candidate, (
                f"Minimized from {_count(source)} lines to {_count(candidate)}{spent}, and "
                "verified in a fresh process. original.py is the script before that."
            )
    if found:
        return source, "Not minimized: the smaller scripts did not fail in a fresh process."
    return source, f"Not minimized: no statement was found that could go{spent}."


def shrink(
    source: str, outcome: Outcome, fails: Callable[[str], bool], deadline: float
) -> list[str]:
    """Ever smaller scripts that `fails` accepted. Runs of statements go first, then single ones."""
    tree = syntax.parse(source)
    above = failure.ancestors(tree)
    kept = _must_stay(tree, outcome)
    removed: set[ast.stmt] = set()
    found: list[str] = []
    tried: set[str] = set()

    def candidates() -> list[ast.stmt]:
        """In the order of the text, but the imports last."""
        left = (s for s in above if s not in kept and not removed & {s, *above[s]})
        optional = [s for s in left if not isinstance(s, ast.Pass)]
        return sorted(
            optional, key=lambda s: (isinstance(s, ast.Import | ast.ImportFrom), s.lineno)
        )

    def attempt(chunk: list[ast.stmt]) -> bool:
        smaller = _without(source, tree, above, removed | set(chunk))
        if smaller in tried or not _stands_alone(smaller):
            return False
        tried.add(smaller)
        if fails(smaller):
            removed.update(chunk)
            found.append(smaller)
            return True
        return False

    size = len(candidates())
    while size:
        progress, left = False, candidates()
        imports = [s for s in left if isinstance(s, ast.Import | ast.ImportFrom)]
        code = left[: len(left) - len(imports)]
        # From the end, so that a use goes before its definition is tried.
        chunks = [code[max(end - size, 0) : end] for end in range(len(code), 0, -size)]
        for chunk in chunks + [[statement] for statement in imports]:
            if time.monotonic() > deadline:
                return found
            progress |= attempt(chunk)
        size = min((size + 1) // 2, len(candidates())) if size > 1 else int(progress)
    return found


def _must_stay(tree: ast.Module, outcome: Outcome) -> set[ast.stmt]:
    """The statements that may not be deleted.

    No input may crash torch or trip its internal asserts, so there anything can go. Other failures
    are easy to get for the wrong reason: delete the call that fills a tensor, and the check of that
    tensor still fails. So whatever leads to them stays.
    """
    failed = failure.failing(tree, outcome)
    if outcome.symptom is Symptom.SIGNAL:
        return set()
    if "INTERNAL ASSERT FAILED" in outcome.message:
        above = failure.ancestors(tree)
        return {part for statement in failed for part in (statement, *above[statement])}
    return failure.leading_to(tree, failed or tree.body)


def _without(
    source: str, tree: ast.Module, above: failure.Ancestors, removed: set[ast.stmt]
) -> str:
    changes = {statement: "" for statement in removed if not removed & set(above[statement])}
    for block in syntax.blocks(tree)[1:]:
        if all(statement in changes for statement in block):
            changes[block[0]] = "pass"
    text = re.sub(r"\n{4,}|\n{3}(?!def |class |@)", "\n\n", syntax.rewrite(source, changes))
    return text.strip("\n") + "\n"


def _stands_alone(source: str) -> bool:
    with suppress(UsageError):
        standalone.check(source, "")
        return True
    return False


def _count(source: str) -> int:
    return sum(1 for line in source.split("\n") if line.strip())
