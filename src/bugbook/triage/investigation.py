"""Run reports, hold each to its claim, and follow up on what the first run leaves open."""

import importlib.metadata
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook.catalog.records import Symptom
from bugbook.catalog.targets import Target
from bugbook.core.errors import UsageError
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, builds_for, run_matrix
from bugbook.releases.result import Result
from bugbook.releases.summary import PUBLISHED
from bugbook.releases.versions import release_of
from bugbook.triage import bug_report, costs, reruns
from bugbook.triage.bug_report import BugReport, Settings
from bugbook.triage.claim import ClaimKind
from bugbook.triage.extract import paste
from bugbook.verdict.obstacles import LACKS_A_GPU
from bugbook.verdict.outcome import Evidence, Verdict
from bugbook.verdict.reasons import Reason

_SUFFIXES = ("", ".md", ".markdown", ".txt", ".py", ".ipynb", ".log")


@dataclass
class Investigation:
    """A report, and what its runs have shown."""

    report: BugReport
    builds: Sequence[Build] = ()  # none if the report has no script
    results: list[Result] = field(default_factory=list)  # one for each build
    reruns: dict[str, Result] = field(default_factory=dict)  # by "cpu", or a stage of compiling
    ratios: list[costs.Ratio] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.report.target.name


def prepare(files: Sequence[str], spec: str | None, settings: Settings) -> list[Investigation]:
    """Read each report, and choose its builds. `spec` is the value of --torch."""
    items = [item.strip() for item in spec.split(",")] if spec is not None else []
    others = [item for item in items if item.lower() != "reported"]
    builds = builds_to_use(",".join(others) if others else None)
    found = []
    for file in dict.fromkeys(name for given in files for name in _files_in(given)):
        try:
            report = bug_report.read(file, settings)
        except UsageError as error:
            report = BugReport.without_script(paste.name_of(file))
            result = _not_run(report, Reason.UNREADABLE, str(error))
            found.append(Investigation(report, results=[result]))
        else:
            reported = _reported_builds(report) if others != items else []
            found.append(Investigation(report, list(dict.fromkeys([*reported, *builds]))))
    return found


def builds_to_use(spec: str | None) -> list[Build]:
    """The builds that `spec` names, with the installed torch in place of its own release."""
    installed = Build(release=release_of(importlib.metadata.version("torch")))
    return [Build() if build == installed else build for build in builds_for(spec)]


def run(investigations: Sequence[Investigation], options: Options) -> None:
    """Fill in the results. Reports on the same builds run together, to share an import of torch."""
    by_builds: dict[tuple[Build, ...], list[Investigation]] = {}
    for one in investigations:
        if address := one.report.other_machine:
            one.results = [_not_run(one.report, Reason.OTHER_MACHINE, address)] * len(one.builds)
        elif one.report.has_script:
            by_builds.setdefault(tuple(one.builds), []).append(one)
    for builds, group in by_builds.items():
        rows = run_matrix([_first_target(one.report) for one in group], builds, options)
        for one, row in zip(group, rows, strict=True):
            one.results = row
    follow_up([one for one in investigations if one.report.has_script], options)


def follow_up(investigations: Sequence[Investigation], options: Options) -> None:
    """Judge the claims of cost, and rerun the scripts where a change would tell more."""
    _try_the_cpu(investigations, options)
    for one in investigations:
        if one.report.claim.kind is ClaimKind.LEAK:
            has_workers = bool(re.search("num_workers|multiprocessing", one.report.target.source))
            one.results = [costs.growth(r, has_workers=has_workers) for r in one.results]
        elif one.report.is_measured:
            _compare_costs(one, options)
    _find_failing_stage(investigations, options)


def _files_in(given: str) -> Iterator[str]:
    if given == "-" or not Path(given).is_dir():
        if given != "-" and not Path(given).exists():
            raise UsageError(f"there is no file or folder {given}.")
        yield given
        return
    paths = [
        path for path in sorted(Path(given).iterdir()) if path.name[0] != "." and path.is_file()
    ]
    if others := [path.name for path in paths if path.suffix.lower() not in _SUFFIXES]:
        print(f"Left out, as no report's kind of file: {', '.join(others)}", file=sys.stderr)
    if len(others) == len(paths):
        raise UsageError(f"{given} has no reports in it.")
    yield from (str(path) for path in paths if path.name not in others)


def _reported_builds(report: BugReport) -> list[Build]:
    if report.release in PUBLISHED or (report.release and not report.nightly):
        return builds_to_use(report.release)
    print(f"{report.target.name} names no published release of torch.", file=sys.stderr)
    return []


def _not_run(report: BugReport, reason: Reason, about: str) -> Result:
    result = Result(Verdict.CANNOT_RUN, Evidence.REAL, target=report.target.name)
    return result.undecided(reason, about)


def _first_target(report: BugReport) -> Target:
    if report.claim.kind is ClaimKind.LEAK:
        return reruns.watching_memory(report.target)
    return report.target


def _rerun(
    name: str, changed: Sequence[tuple[Investigation, Target]], build: Build, options: Options
) -> None:
    """Run each changed script, and keep its result under `name`."""
    rows = run_matrix([target for _, target in changed], [build], options) if changed else []
    for (one, _), row in zip(changed, rows, strict=True):
        one.reruns[name] = row[0]


def _try_the_cpu(investigations: Sequence[Investigation], options: Options) -> None:
    """Rerun on the CPU where the installed torch lacks the script's device, even as a dry GPU."""
    lacking = {*LACKS_A_GPU, Reason.NO_DEVICE, Reason.DRY_LACKS} - {Reason.SKIPPED_A_GPU}
    changed = [
        (one, target)
        for one in investigations
        if Build() in one.builds and one.results[one.builds.index(Build())].reason in lacking
        if not one.report.is_measured and (target := reruns.on_the_cpu(one.report.target))
    ]
    _rerun("cpu", changed, Build(), options)


def _compare_costs(one: Investigation, options: Options) -> None:
    """Time the builds in turns, one job at a time. The first run has warmed the caches."""
    pairs = zip(one.builds, one.results, strict=True)
    usable = [build for build, result in pairs if costs.can_be_measured(result)]
    rounds = [[result] for result in one.results]
    if len(usable) > 1:
        print(f"Measuring {one.name} on {len(usable)} builds, in turns.", file=sys.stderr)
        alone = replace(options, workers=1)
        turns = [run_matrix([one.report.target], usable, alone)[0] for _ in range(costs.ROUNDS)]
        for build, results in zip(usable, zip(*turns, strict=True), strict=True):
            rounds[one.builds.index(build)] = list(results)
    of_memory = one.report.claim.kind is ClaimKind.MEMORY
    one.results, one.ratios = costs.compare(
        rounds, of_memory=of_memory, reported=one.report.release
    )


def _find_failing_stage(investigations: Sequence[Investigation], options: Options) -> None:
    """On the last build that has the bug, take torch.compile's stages away until it passes."""
    by_build: dict[Build, list[Investigation]] = {}
    for one in investigations:
        failing = [
            build
            for build, result in zip(one.builds, one.results, strict=True)
            if result.verdict is Verdict.REPRODUCED and result.symptom is not Symptom.COST
        ]
        if failing and reruns.compiles(one.report.target):
            by_build.setdefault(failing[-1], []).append(one)
    for build, group in by_build.items():
        for stage in reruns.STAGES:
            changed = [(one, reruns.at_stage(one.report.target, stage)) for one in group]
            _rerun(stage, changed, build, options)
            group = [one for one in group if one.reruns[stage].verdict is Verdict.REPRODUCED]
