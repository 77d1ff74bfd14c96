"""Run a notebook's scripts in child processes, show each verdict, and check it."""

import importlib.metadata
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook.catalog import bundle, targets
from bugbook.catalog.records import DEFAULT_SECONDS, Bug
from bugbook.catalog.targets import Target
from bugbook.core import markup
from bugbook.releases import history
from bugbook.releases.job import Build, environment_of
from bugbook.releases.matrix import Options, run_matrix
from bugbook.releases.result import Result
from bugbook.report import display
from bugbook.verdict.obstacles import LACKS_A_GPU
from bugbook.verdict.outcome import Outcome, Verdict
from bugbook.verdict.runner import Runner
from bugbook.verdict.script import Script

_DRY_VALUES_BYTES = 10**9  # a card runs the repro unasked, so it must stay light
_Key = tuple[str, int, Build | None]


@dataclass
class Repros:
    """One kernel's runs. Without a `bug`, any failure counts and there is no history."""

    bug: Bug | None = None
    seconds: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    gpu: str = ""  # the name of the real one
    missing_gpus: Outcome | None = None  # the repro's, if its GPUs are known not to be there
    _latest: dict[_Key, Outcome] = field(default_factory=dict)
    _shown: set[_Key] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        return self.bug.folder if self.bug else Path.cwd()

    def script(self, name: str = "repro.py") -> Target:
        """Read a script, anew each time, since the reader may have edited it."""
        return targets.resolve(str(self.folder / name), seconds=self.seconds, with_files=False)

    def cell(self, source: str) -> Target:
        """The bug's script that has this code, or else an edit of its repro."""
        code = targets.checked_code(source, "this cell")
        if not self.bug:
            return Target(source, seconds=DEFAULT_SECONDS, name="the cell", path=self.folder)
        scripts = [self.script(path.name) for path in targets.scripts_of(self.folder)]
        same = (script for script in scripts if targets.code_of(script.source) == code)
        found = next(same, replace(scripts[0], path=self.folder))
        return found if found.source.strip() == source.strip() else replace(found, source=source)

    def run(self, target: Target, dry_gpus: int = 0, build: Build | None = None) -> Outcome:
        files = target.bundle if target.bundle.files else bundle.of(self.folder)
        target = replace(target, bundle=files, env={**target.env, **self.env})
        runner = Runner(dry_gpus=dry_gpus, values_bytes=_DRY_VALUES_BYTES)
        outcome: Outcome = (
            run_matrix([target], [build], Options(runner, workers=1))[0][0]
            if build
            else runner.run_once(target)
        )
        return outcome.scrubbed(target.source)

    def latest(self, target: Target, dry_gpus: int = 0, build: Build | None = None) -> Outcome:
        """The script's latest outcome. It runs only if there is none."""
        if self.missing_gpus and not (dry_gpus or build) and self._needs_gpus(target):
            return self.missing_gpus  # a child would import torch only to find that out
        key = (target.source, dry_gpus, build)
        if key not in self._latest:
            self._latest[key] = self.run(target, dry_gpus, build)
        return self._latest[key]

    def _needs_gpus(self, target: Target) -> bool:
        """Whether it is the bug's own repro, unchanged since it was recorded on dry GPUs."""
        record = self.bug and target.path == self.bug.repro and history.current(target)
        return bool(record and record.dry_gpus and not Script.of(target.source).looks_for_a_gpu)

    def fresh(self, target: Target, dry_gpus: int = 0, build: Build | None = None) -> Outcome:
        """Run a script for a cell. The first cell to show it may use the card's run instead."""
        key = (target.source, dry_gpus, build)
        if key in self._shown:
            self._latest.pop(key, None)
        self._shown.add(key)
        return self.latest(target, dry_gpus, build)

    def dry_gpus_to_try(self, target: Target, outcome: Outcome) -> int:
        """How many dry GPUs to try, after a run for which real ones were lacking."""
        return Runner().dry_gpus_after(target, outcome)

    def show(self, target: Target, dry_gpus: int = 0, build: Build | None = None) -> None:
        outcome, before, after = self.fresh(target, dry_gpus, build), [], []
        if not (dry_gpus or build) and (dry_gpus := self.dry_gpus_to_try(target, outcome)):
            why = markup.escape(outcome.headline)
            before.append(f"Here {why}, so it ran on {display.count(dry_gpus, 'dry GPU')}.")
            outcome = self.fresh(target, dry_gpus, build)
        elif build and not dry_gpus and outcome.reason in LACKS_A_GPU:
            after.append("`--dry-gpus N` runs it on stand-ins, with that release's CUDA build.")
        if self.bug and not target.path.is_file():
            after.append("**This script is edited, so it has no history.**")
            if outcome.verdict is Verdict.DIFFERENT:
                after.append("`[signature]` in `bug.toml` says how the bug fails.")
        words = self.describe(outcome, dry_gpus)
        display.note("\n\n".join([*before, words, *after]))
        if not build:
            self.check(target, outcome, dry_gpus)

    def describe(self, outcome: Outcome, dry_gpus: int = 0) -> str:
        return display.describe(outcome, self.where(outcome, dry_gpus))

    def where(self, outcome: Outcome, dry_gpus: int = 0) -> str:
        """The versions and the hardware of a run."""
        hardware = display.hardware(outcome, self.gpu)
        if dry_gpus:
            hardware = display.count(dry_gpus, "dry GPU")
        known = {outcome.package: outcome.version} if isinstance(outcome, Result) else {}
        versions = self.versions(**known | {"torch": outcome.torch})
        return f"{versions}, {hardware}" if versions else hardware

    def versions(self, **known: str) -> str:
        """These, after the installed version of the history's package if they lack it."""
        record = history.current(self.script()) if self.bug else None
        if record and record.package not in known:
            known = {record.package: installed(record.package) or "missing", **known}
        return ", ".join(f"{name} {version}" for name, version in known.items() if version)

    def check(self, target: Target, outcome: Outcome, dry_gpus: int = 0) -> None:
        """Raise if history.json has another verdict for this script on this release."""
        if not (self.bug and target.path.is_file() and (record := history.expected(target))):
            return
        # A script that picks its own device may have run on another one for the record.
        if Script.of(target.source).looks_for_a_gpu and not (dry_gpus and record.dry_gpus):
            return
        version = installed(record.package)
        known = record.contradicted_by(outcome.verdict, version, environment_of(sys.executable))
        options = "" if record.package == "torch" else f" --package {record.package}"
        if record.dry_gpus:
            options += f" --dry-gpus {record.dry_gpus}"
        name = self.bug.id if target.path == self.bug.repro else f"FOLDER/{target.path.name}"
        assert not known, (
            f"history.json has {known.verdict} for {known.release}, but on {record.package} "
            f"{version} here the repro is {outcome.verdict}: {outcome.detail}. "
            f"If that is now right, run `bugbook matrix {name} --record{options}`."
        )


def installed(package: str) -> str:
    if package == "torch" and package in sys.modules:
        return str(sys.modules[package].__version__)
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return ""
