"""Make a report folder: run the repro, describe its failure, and execute its notebook."""

import functools
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nbformat import NotebookNode

from bugbook.catalog import bundle, discovery, targets
from bugbook.catalog.records import Repro, Signature
from bugbook.core import privacy
from bugbook.core.errors import UsageError
from bugbook.core.requirements import require_recent_torch
from bugbook.releases import recording, text
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, builds_for, run_matrix
from bugbook.releases.result import INSTALLED, Result
from bugbook.report.repros import installed
from bugbook.scaffold import failure, folders, templates
from bugbook.scaffold.minimize import minimize
from bugbook.triage import bug_report, comment, excerpts, investigation, signature, standalone
from bugbook.triage.claim import ClaimKind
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
    package: str | None = None  # NAME==SPEC, whose versions are recorded instead
    minimize_seconds: float | None = None
    settings: bug_report.Settings = bug_report.Settings()  # noqa: RUF009 (it is frozen)
    dry_gpus: int = 0

    @property
    def has_history(self) -> bool:
        return self.torch is not None or self.package is not None


def create(request: Request) -> list[str]:
    """Write the folder. Returns what the user should know, as lines; progress goes to stderr."""
    require_recent_torch("the notebooks")
    _check_id(request.id)
    out = folders.checked(request.out or _place_in_the_workbook(request.id))
    order = _next_in_order(out, request.id)
    runner = Runner(dry_gpus=request.dry_gpus)
    pasted = bug_report.read(request.file, request.settings)
    heading, prose = excerpts.title_and_prose(pasted.excerpts)
    title = templates.checked_title(request.title, heading or request.id.replace("_", " "))
    if pasted.other_machine:
        raise UsageError(f"{Reason.OTHER_MACHINE.words(pasted.other_machine)}.")
    builds = _builds(request)
    # In a copy of the workbook, if there is one, so that its helper modules are found.
    given = replace(pasted.target, name=request.id, bundle=bundle.of(out))
    pasted = replace(pasted, target=given)

    @functools.cache
    def on_releases(source: str, expected: Signature) -> list[Result]:
        releases = request.package or f"torch {request.torch}"
        how = "" if expected == given.signature else ", with its signature"
        _say(f"Running it on {releases}{how}.")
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
        results = on_releases(repro.source, repro.signature) if request.has_history else []
        results = [result.scrubbed(repro.source) for result in results]
        package, version = builds[0].package, _newest_with_the_bug(builds, results)
        packages = [] if package == "torch" else [f"{package}=={version}" if version else package]
        gpus = _gpus_needed(repro.source, outcome, request.dry_gpus)
        toml = templates.bug_toml(request.id, title, gpus, order, repro, packages)
        (folder / "repro.py").write_text(repro.source, encoding="utf-8")
        (folder / "bug.toml").write_text(toml, encoding="utf-8")
        target = targets.resolve(str(folder))
        changes.append(comment.claimed(pasted.claim))
        lines = [*changes, *_findings(pasted, outcome, builds, runner)]
        if request.has_history:
            recording.record(target, results, request.dry_gpus)
            lines += _conclusions(results)
        cells = templates.cells(
            privacy.scrub_output(title),
            [privacy.scrub_output(paragraph) for paragraph in prose],
            [privacy.scrub(change) for change in changes],
            dry_gpus=request.dry_gpus,
            has_history=request.has_history,
            version=None if outcome.verdict is Verdict.REPRODUCED else version,
        )
        again = _execute_notebook(target, cells, outcome, request, package)
        if again and again != outcome.verdict:
            lines.append(
                f"In the notebook it was {again}, so it may be flaky. "
                "`bugbook matrix --runs 20` counts how often it fails."
            )
        names = folders.publish(folder, out)
    return [*lines, f"Wrote {', '.join(names)} in {request.out or out}."]


def _examine(
    pasted: bug_report.BugReport,
    request: Request,
    runner: Runner,
    on_releases: Callable[[str, Signature], list[Result]],
    changes: list[str],
) -> tuple[Repro, Outcome]:
    """Run the repro. Returns it with its signature, and what it did here.

    Where the text quotes no failure, the signature is that of the one seen here or on a release.
    """
    _say("Running the repro.")
    repro = pasted.target
    outcome = failed = runner.run(repro)
    standalone.check_outcome(outcome, request.file)
    if pasted.claim.kind not in (ClaimKind.WRONG, ClaimKind.NONE):
        return repro, outcome
    if request.has_history and outcome.verdict is not Verdict.REPRODUCED:
        results = on_releases(repro.source, repro.signature)
        failed = [outcome, *(r for r in results if r.verdict is Verdict.REPRODUCED)][-1]
    if failed.verdict is not Verdict.REPRODUCED:
        return repro, outcome
    named, failed = failure.with_named_assert(repro.source, failed)
    if named != repro.source:
        changes.append("Gave the failing assert a message, to tell it from the others.")
        outcome = failed if outcome.verdict is Verdict.REPRODUCED else outcome
    return replace(repro, source=named, signature=signature.of(failed)), outcome


def _builds(request: Request) -> list[Build]:
    builds = investigation.builds_to_use(request.torch)
    if request.package is None:
        return builds
    if request.torch is not None and "==" not in request.package:
        raise UsageError("with --torch, --package must name versions, as in einops==0.6..0.8.")
    is_installed = builds == [Build()]
    return builds_for(None if is_installed else request.torch, package=request.package)


def _newest_with_the_bug(builds: list[Build], results: list[Result]) -> str | None:
    """That version of --package, among those that were installed for the run."""
    pairs = zip(builds, results, strict=False)  # there are no results without a history
    failing = [build for build, result in pairs if result.verdict is Verdict.REPRODUCED]
    return failing[-1].package_version if failing else None


def _gpus_needed(source: str, outcome: Outcome, dry_gpus: int) -> int:
    script = Script.of(source)
    if dry_gpus or outcome.evidence is Evidence.DRY_GPU or outcome.used_a_real_gpu:
        return max(script.gpus, 1)
    return 0 if script.looks_for_a_gpu else script.gpus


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
    pasted: bug_report.BugReport, outcome: Outcome, builds: list[Build], runner: Runner
) -> list[str]:
    """What triage would say. It measures a claim of cost anew, since no signature holds one."""
    package = builds[0].package
    if package != "torch" and not installed(package) and not pasted.is_measured:
        return [f"{package} is not installed here."]
    found = investigation.Investigation(pasted, [Build()], [Result(**vars(outcome), runs=1)])
    if pasted.is_measured:
        found.builds = builds
        investigation.run([found], Options(runner))
    else:
        investigation.follow_up([found], Options(runner))
    return [*comment.lines(found), *comment.advice(found)]


def _conclusions(results: list[Result]) -> list[str]:
    """What the releases showed: a line for each version of a package, and the summary."""
    lines = [
        f"On {result.package} {result.version}: {result.verdict} ({result.headline})."
        for result in results
        if result.package != "torch" and result.version
    ]
    return [*map(text.printable, lines), *text.conclusions(results)]


def _execute_notebook(
    target: targets.Target,
    cells: list[NotebookNode],
    first: Outcome,
    request: Request,
    package: str,
) -> str | None:
    """Write the notebook with its outputs. Returns the verdict of its run of the repro."""
    result = templates.execute_in(target.path.parent, cells)
    again = result.dry_verdict or result.verdict
    if result.error and again and request.has_history:
        # This build may differ from the published one, or the bug be flaky. The record must say so.
        failures = sum(verdict != Verdict.ABSENT for verdict in (first.verdict, again))
        here = Result(
            **vars(first), failures=failures, runs=2, build=INSTALLED, environment=INSTALLED
        )
        if package != "torch":
            here = replace(here, package=package, package_version=installed(package))
        recording.record(target, [here.scrubbed(target.source)], request.dry_gpus)
        result = templates.execute_in(target.path.parent, cells)
    if result.error:
        raise OSError(f"the notebook broke, so nothing was written: {result.error}")
    return result.dry_verdict or result.verdict


def _say(message: str) -> None:
    print(message, file=sys.stderr)
