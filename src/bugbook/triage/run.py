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
from bugbook.triage import costs, submission, variants
from bugbook.triage.claim import Kind
from bugbook.triage.submission import Report, Terms
from bugbook.verdict.obstacles import LACKS_A_GPU
from bugbook.verdict.outcome import Evidence, Verdict
from bugbook.verdict.reasons import Reason

_SUFFIXES = ("", ".md", ".markdown", ".txt", ".py", ".ipynb", ".log")


@dataclass
class Case:
    """A report, and what has been learned about it."""

    name: str
    report: Report | None  # None if no script could be taken from it
    builds: Sequence[Build] = ()
    results: list[Result] = field(default_factory=list)  # one for each build
    trials: dict[str, Result] = field(default_factory=dict)  # of variants, by what was changed
    ratios: list[costs.Ratio] = field(default_factory=list)


def cases(files: Sequence[str], spec: str | None, terms: Terms) -> list[Case]:
    items = [item.strip() for item in spec.split(",")] if spec is not None else []
    others = [item for item in items if item.lower() != "reported"]
    builds = builds_to_use(",".join(others) if others else None)
    found = []
    for file in dict.fromkeys(name for given in files for name in _files_in(given)):
        name = "stdin" if file == "-" else file
        try:
            pasted = submission.read(file, terms)
        except UsageError as error:
            nothing = Result(Verdict.CANNOT_RUN, Evidence.REAL, target=name)
            found.append(
                Case(name, None, results=[nothing.undecided(Reason.UNREADABLE, str(error))])
            )
            continue
        exists = pasted.release in PUBLISHED or (pasted.release and not pasted.nightly)
        named = builds_to_use(pasted.release) if exists and others != items else []
        if others != items and not named:
            print(f"{name} names no published release of torch.", file=sys.stderr)
        found.append(Case(name, pasted, list(dict.fromkeys([*named, *builds]))))
    return found


def builds_to_use(spec: str | None) -> list[Build]:
    """The release that is installed is not downloaded again."""
    installed = Build(release=release_of(importlib.metadata.version("torch")))
    return [Build() if build == installed else build for build in builds_for(spec)]


def examine(all_cases: Sequence[Case], options: Options) -> None:
    """Fills in each case. Those on one build run together, so that they can share an import."""
    readable = [(case, case.report) for case in all_cases if case.report]
    for builds in dict.fromkeys(tuple(case.builds) for case, _ in readable):
        alike = [pair for pair in readable if tuple(pair[0].builds) == builds]
        wanted = [(case, one) for case, one in alike if not one.other_machine]
        rows = run_matrix([_to_run(one) for _, one in wanted], builds, options) if wanted else []
        for case, one in alike:
            idle = Result(Verdict.CANNOT_RUN, Evidence.REAL, target=case.name)
            case.results = [idle.undecided(Reason.OTHER_MACHINE, one.other_machine)] * len(builds)
        for (case, _), row in zip(wanted, rows, strict=True):
            case.results = row
    follow_up(all_cases, options)


def follow_up(all_cases: Sequence[Case], options: Options) -> None:
    """Measure a claim of cost, and try the changes to a script that would say more."""
    readable = [(case, case.report) for case in all_cases if case.report]
    _try_the_cpu(readable, options)
    for case, one in readable:
        if one.claim.kind is Kind.LEAK:
            has_workers = bool(re.search("num_workers|multiprocessing", one.target.source))
            case.results = [costs.growth(r, has_workers=has_workers) for r in case.results]
        elif one.is_measured:
            _compare_costs(case, one, options)
    _narrow_down(readable, options)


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


def _to_run(one: Report) -> Target:
    return variants.watching_memory(one.target) if one.claim.kind is Kind.LEAK else one.target


def _run(targets: Sequence[Target], build: Build, options: Options) -> list[Result]:
    return [row[0] for row in run_matrix(targets, [build], options)] if targets else []


def _try_the_cpu(readable: Sequence[tuple[Case, Report]], options: Options) -> None:
    """Where the installed torch lacks the script's device, even as a dry GPU."""
    lacking = {*LACKS_A_GPU, Reason.NO_DEVICE, Reason.DRY_LACKS} - {Reason.SKIPPED_A_GPU}
    moved = [
        (case, target)
        for case, one in readable
        if Build() in case.builds and case.results[case.builds.index(Build())].reason in lacking
        if not one.is_measured and (target := variants.on_the_cpu(one.target))
    ]
    results = _run([target for _, target in moved], Build(), options)
    for (case, _), result in zip(moved, results, strict=True):
        case.trials["cpu"] = result


def _compare_costs(case: Case, one: Report, options: Options) -> None:
    """The first run has warmed the caches. The builds then take turns, one job at a time."""
    pairs = zip(case.builds, case.results, strict=True)
    sound = [build for build, result in pairs if costs.can_be_measured(result)]
    rounds = [[result] for result in case.results]
    if len(sound) > 1:
        print(f"Measuring {case.name} on {len(sound)} builds, in turns.", file=sys.stderr)
        alone = replace(options, workers=1)
        turns = [run_matrix([one.target], sound, alone)[0] for _ in range(costs.ROUNDS)]
        for build, results in zip(sound, zip(*turns, strict=True), strict=True):
            rounds[case.builds.index(build)] = list(results)
    of_memory = one.claim.kind is Kind.MEMORY
    case.results, case.ratios = costs.compare(rounds, of_memory=of_memory, reported=one.release)


def _narrow_down(readable: Sequence[tuple[Case, Report]], options: Options) -> None:
    """On the last build that has the bug, take torch.compile's stages away until it passes."""
    left: dict[Build, list[tuple[Case, Report]]] = {}
    for case, one in readable:
        failing = [
            build
            for build, result in zip(case.builds, case.results, strict=True)
            if result.verdict is Verdict.REPRODUCED and result.symptom is not Symptom.COST
        ]
        if failing and variants.compiles(one.target):
            left.setdefault(failing[-1], []).append((case, one))
    for build, pairs in left.items():
        for stage in variants.STAGES:
            results = _run(
                [variants.at_stage(one.target, stage) for _, one in pairs], build, options
            )
            for (case, _), result in zip(pairs, results, strict=True):
                case.trials[stage] = result
            pairs = [pair for pair in pairs if pair[0].trials[stage].verdict is Verdict.REPRODUCED]
