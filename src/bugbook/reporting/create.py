"""Make a report folder: run the repro, describe its failure, and execute its notebook."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bugbook import catalog
from bugbook.batch.execute import execute
from bugbook.batch.refresh import tidy
from bugbook.batch.run import DEFAULT_SECONDS, job_for
from bugbook.errors import UsageError
from bugbook.model import Chapter, Outcome, Signature, Verdict
from bugbook.releases import history, index, targets, text, versions
from bugbook.releases.matrix import Options, run_matrix
from bugbook.releases.result import Result
from bugbook.report import notebooks
from bugbook.reporting import caveats, failure, paste, privacy, scaffold, script, signature
from bugbook.reporting.minimize import minimize
from bugbook.reporting.runner import Runner

MAX_ID = 100


@dataclass(frozen=True)
class Request:
    file: str
    id: str
    out: Path
    title: str | None = None
    torch: str | None = None  # releases to record
    minimize_seconds: float | None = None
    timeout: float = 120
    dry_gpus: int = 0


def create(request: Request) -> list[str]:
    """Returns what the user should know, as lines. Progress goes to stderr."""
    title = _checked_title(request)
    out = Path(os.path.realpath(request.out))  # so that `missing/..` is seen for what it is
    _check_folder(out)
    runner = Runner(request.timeout, request.dry_gpus)
    pasted = paste.read(request.file)
    if request.torch is not None:
        versions.select(request.torch, index.published)  # refuse a bad one before the work
    on_releases = functools.cache(functools.partial(_on_releases, request))
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        folder, changes = Path(scratch), list(pasted.changes)
        source, outcome, expected = _examine(pasted.source, request, runner, on_releases, changes)
        if request.minimize_seconds:
            _say(f"Minimizing it, for up to {request.minimize_seconds:g} s.")
            smaller, how = minimize(source, outcome, expected, runner, request.minimize_seconds)
            changes.append(how)
            if smaller != source:
                (folder / "original.py").write_text(source, encoding="utf-8")
                source = smaller
        toml = scaffold.bug_toml(request.id, title, script.gpus_needed(source), expected)
        (folder / "repro.py").write_text(source, encoding="utf-8")
        (folder / "bug.toml").write_text(toml, encoding="utf-8")
        target = targets.resolve(scratch)
        lines = [*changes, *_findings(outcome, target)]
        if request.torch is not None:
            results = on_releases(source, expected)
            history.record(target, results, request.dry_gpus)
            lines += text.conclusions(target, results)
        again = _execute_notebook(folder, request, title, changes)
        if again != outcome.verdict and not request.dry_gpus:
            lines.append(
                f"In the notebook it was {again}, so it may be flaky. "
                "`bugbook matrix --runs 20` counts how often it fails."
            )
        names = _publish(folder, out)
    return [*lines, f"Wrote {', '.join(names)} in {request.out}."]


def _examine(
    source: str,
    request: Request,
    runner: Runner,
    on_releases: Callable[[str, Signature], list[Result]],
    changes: list[str],
) -> tuple[str, Outcome, Signature]:
    """The script, what it did here, and the signature of its failure here or on a release."""
    _say("Running the repro.")
    outcome = failed = runner.run(source)
    script.check_outcome(outcome, request.file)
    if request.torch is not None and outcome.symptom is None:
        failures = [result for result in on_releases(source, Signature()) if result.symptom]
        failed = failures[-1].outcome if failures else outcome
    named, failed = failure.with_named_assert(source, failed)
    if named != source:
        changes.append("Gave the failing assert a message, to tell it from the others.")
        source, outcome = named, failed if outcome.symptom else outcome
    return source, outcome, signature.of(failed)


def _checked_title(request: Request) -> str:
    if not re.fullmatch(catalog.ID_PATTERN, request.id) or len(request.id) > MAX_ID:
        raise UsageError(
            f"--id {request.id!r} must be at most {MAX_ID} lower-case letters, digits and "
            "underscores, and start with a letter."
        )
    title = " ".join((request.title or "").split()) or request.id.replace("_", " ")
    if not title.isprintable():
        raise UsageError(f"--title {title!r} has characters that cannot be printed.")
    return title


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"cannot write to {out}: {nearest} is not a folder.")
    try:
        if nearest == out and any(out.iterdir()):
            raise UsageError(f"{out} already holds files. Give --out a new or empty folder.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}.") from error


def _on_releases(request: Request, source: str, expected: Signature) -> list[Result]:
    _say(f"Running it on torch {request.torch}{', with its signature' * bool(expected.symptoms)}.")
    target = targets.Target(request.id, source, expected, Path("repro.py"))
    options = Options(dry_gpus=request.dry_gpus, seconds=request.timeout, fresh=True)
    return run_matrix([target], request.torch, options=options)


def _findings(outcome: Outcome, target: targets.Target) -> list[str]:
    where = f"torch {outcome.torch or 'here'} (evidence: {outcome.evidence})"
    detail = privacy.scrub_output(outcome.detail, target.source)[:400]
    if outcome.verdict is Verdict.ABSENT and caveats.only_prints(target):
        lines = [f"On {where} it ran to the end."]
    else:
        lines = [f"On {where}: {outcome.verdict}: {detail}"]
    if outcome.verdict is Verdict.CANNOT_RUN and target.bug and target.bug.gpus:
        lines.append(f"It needs a GPU. With --dry-gpus {target.bug.gpus}, it runs without one.")
    if target.signature == Signature() and not target.checks_nothing:
        lines.append("No failure was seen, so bug.toml has no signature: any failure will count.")
    return lines + caveats.of(target, outcome)


def _execute_notebook(folder: Path, request: Request, title: str, changes: list[str]) -> str | None:
    """Returns the verdict of its run of the repro."""
    path = folder / f"{request.id}.ipynb"
    draft = scaffold.notebook(
        title,
        [privacy.scrub(change) for change in changes],
        timeout=request.timeout,
        dry_gpus=request.dry_gpus,
        has_history=request.torch is not None,
    )
    path.write_text(notebooks.to_text(draft), encoding="utf-8")
    executed, result = execute(job_for(Chapter(path), {}, DEFAULT_SECONDS + 3 * request.timeout))
    if result.error:
        raise OSError(f"the notebook broke, so nothing was written: {result.error}")
    path.write_text(notebooks.to_text(tidy(executed)), encoding="utf-8")
    return result.verdict


def _publish(folder: Path, out: Path) -> list[str]:
    """Copy the finished files into `out`, or else leave everything as it was."""
    _check_folder(out)  # again, because the work took a while
    files = sorted(folder.iterdir())
    with ExitStack() as undo:
        for path in reversed([out, *out.parents]):
            if not path.is_dir():
                path.mkdir()
                undo.callback(path.rmdir)
        for file in files:
            with (out / file.name).open("xb") as copy:
                undo.callback((out / file.name).unlink)
                copy.write(file.read_bytes())
        undo.pop_all()
    return [file.name for file in files]


def _say(message: str) -> None:
    print(message, file=sys.stderr)
