"""Make a report folder: run the repro, describe its failure, and execute its notebook."""

import functools
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bugbook.catalog import bundle, discovery, targets
from bugbook.catalog.records import Repro, Signature
from bugbook.core import privacy
from bugbook.core.errors import UsageError
from bugbook.core.requirements import require_recent_torch
from bugbook.releases import recording, text
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, run_matrix
from bugbook.releases.result import INSTALLED, Result
from bugbook.scaffold import failure, folders, templates
from bugbook.scaffold.minimize import minimize
from bugbook.triage import comment, completing, passages, run, signature, submission
from bugbook.triage.claim import Kind
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner
from bugbook.verdict.script import Script

MAX_ID = 100


@dataclass(frozen=True)
class Request:
    file: str
    id: str
    out: Path | None = None  # by default, among the bugs of the user's own workbook
    title: str | None = None
    torch: str | None = None  # releases to record
    minimize_seconds: float | None = None
    terms: submission.Terms = submission.Terms()  # noqa: RUF009 (it is frozen)
    dry_gpus: int = 0


def create(request: Request) -> list[str]:
    """Returns what the user should know, as lines. Progress goes to stderr."""
    require_recent_torch("the notebooks")
    _check_id(request.id)
    out = folders.checked(request.out or _place_in_the_workbook(request.id))
    order = _next_in_order(out, request.id)
    runner = Runner(dry_gpus=request.dry_gpus)
    pasted = submission.read(request.file, request.terms)
    heading, prose = passages.title_and_prose(pasted.said)
    title = templates.checked_title(request.title, heading or request.id.replace("_", " "))
    if pasted.other_machine:
        raise UsageError(f"{Reason.OTHER_MACHINE.words(pasted.other_machine)}.")
    builds = run.builds_to_use(request.torch)
    # In a copy of the workbook, if there is one, so that its helper modules are found.
    given = replace(pasted.target, name=request.id, bundle=bundle.of(out))
    pasted = replace(pasted, target=given)

    @functools.cache
    def on_releases(source: str, expected: Signature) -> list[Result]:
        how = ", with its signature" * (expected != given.signature)
        _say(f"Running it on torch {request.torch}{how}.")
        target = replace(given, source=source, signature=expected)
        return run_matrix([target], builds, Options(runner, fresh=True))[0]

    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        folder, changes = given.bundle.unpack(Path(scratch)), list(pasted.changes)
        repro, outcome = _examine(pasted, request, runner, on_releases, changes)
        if request.minimize_seconds:
            _say(f"Minimizing it, for up to {request.minimize_seconds:g} s.")
            smaller, how = minimize(repro, outcome, runner, request.minimize_seconds)
            changes.append(how)
            if smaller != repro.source:
                (folder / "original.py").write_text(repro.source, encoding="utf-8")
                repro = replace(repro, source=smaller)
        on_gpus = (
            request.dry_gpus or outcome.evidence is Evidence.DRY_GPU or outcome.used_a_real_gpu
        )
        known = Script.of(repro.source)
        gpus = max(known.gpus, 1) if on_gpus else known.gpus * (not known.looks_for_a_gpu)
        toml = templates.bug_toml(request.id, title, gpus, order, repro)
        (folder / "repro.py").write_text(repro.source, encoding="utf-8")
        (folder / "bug.toml").write_text(toml, encoding="utf-8")
        target = targets.resolve(str(folder))
        changes.append(comment.claimed(pasted.claim))
        lines = [*changes, *_findings(pasted, outcome, builds, runner)]
        if request.torch is not None:
            results = on_releases(repro.source, repro.signature)
            results = [result.scrubbed(repro.source) for result in results]
            recording.record(target, results, request.dry_gpus)
            lines += text.conclusions(results)
        again = _execute_notebook(target, outcome, request, [title, *prose], changes)
        if again and again != outcome.verdict:
            lines.append(
                f"In the notebook it was {again}, so it may be flaky. "
                "`bugbook matrix --runs 20` counts how often it fails."
            )
        names = folders.publish(folder, out)
    return [*lines, f"Wrote {', '.join(names)} in {request.out or out}."]


def _examine(
    pasted: submission.Report,
    request: Request,
    runner: Runner,
    on_releases: Callable[[str, Signature], list[Result]],
    changes: list[str],
) -> tuple[Repro, Outcome]:
    """The repro with its signature, and what it did here.

    Where the text quotes no failure, the failure seen here or on a release does.
    """
    _say("Running the repro.")
    repro = pasted.target
    outcome = failed = runner.run(repro)
    completing.check_outcome(outcome, request.file)
    if pasted.claim.kind not in (Kind.WRONG, Kind.NONE):
        return repro, outcome
    if request.torch is not None and outcome.verdict is not Verdict.REPRODUCED:
        results = on_releases(repro.source, repro.signature)
        failed = [outcome, *(r for r in results if r.verdict is Verdict.REPRODUCED)][-1]
    if failed.verdict is not Verdict.REPRODUCED:
        return repro, outcome
    named, failed = failure.with_named_assert(repro.source, failed)
    if named != repro.source:
        changes.append("Gave the failing assert a message, to tell it from the others.")
        outcome = failed if outcome.verdict is Verdict.REPRODUCED else outcome
    return replace(repro, source=named, signature=signature.of(failed)), outcome


def _check_id(name: str) -> None:
    if not re.fullmatch(discovery.ID_PATTERN, name) or len(name) > MAX_ID:
        raise UsageError(
            f"--id {name!r} must be at most {MAX_ID} lower-case letters, digits and "
            "underscores, and start with a letter."
        )


def _place_in_the_workbook(name: str) -> Path:
    workbook = discovery.current()
    if workbook.built_in:
        raise UsageError("give --out DIR, or run this in a workbook that `bugbook init` made.")
    return workbook.folder / workbook.bugs / name


def _next_in_order(out: Path, name: str) -> int:
    """A new bug's place in its workbook's reading order, or 0 outside a workbook."""
    workbook = discovery.around(out)
    if not workbook or out.parent != (workbook.folder / workbook.bugs).resolve():
        return 0
    if out.name != name:
        raise UsageError(f"in a workbook, a bug's folder is named for its id: {out.parent / name}.")
    return 1 + max((bug.order for bug in workbook.all_bugs()), default=0)


def _findings(
    pasted: submission.Report, outcome: Outcome, builds: list[Build], runner: Runner
) -> list[str]:
    """What triage would say. It measures a claim of cost anew, since no signature holds one."""
    target = pasted.target
    case = run.Case(target.name, pasted, [Build()], [Result(**vars(outcome), runs=1)])
    if pasted.is_measured:
        case.builds = builds
        run.examine([case], Options(runner))
    else:
        run.follow_up([case], Options(runner))
    return [*comment.lines(case), *comment.advice(case)]


def _execute_notebook(
    target: targets.Target, first: Outcome, request: Request, said: list[str], changes: list[str]
) -> str | None:
    """`said` is the title and the prose. Returns the verdict of its run of the repro."""
    cells = templates.cells(
        [privacy.scrub_output(words) for words in said],
        [privacy.scrub(change) for change in changes],
        dry_gpus=request.dry_gpus,
        has_history=request.torch is not None,
    )
    result = templates.execute_in(target.path.parent, cells)
    again = result.dry_verdict or result.verdict
    if result.error and again and request.torch is not None:
        # This build may differ from the published one, or the bug be flaky. The record must say so.
        failures = sum(verdict != Verdict.ABSENT for verdict in (first.verdict, again))
        here = Result(
            **vars(first), failures=failures, runs=2, build=INSTALLED, environment=INSTALLED
        )
        recording.record(target, [here.scrubbed(target.source)], request.dry_gpus)
        result = templates.execute_in(target.path.parent, cells)
    if result.error:
        raise OSError(f"the notebook broke, so nothing was written: {result.error}")
    return result.dry_verdict or result.verdict


def _say(message: str) -> None:
    print(message, file=sys.stderr)
