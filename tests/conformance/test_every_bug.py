"""Over the whole catalog: each fix passes what its fault fails."""

import ast
import importlib
import sys
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.catalog.records import Repro, Symptom
from bugbook.catalog.targets import resolve, scripts_of
from bugbook.measure.machine import Machine
from bugbook.releases import history
from bugbook.verdict.judge import judge_error
from bugbook.verdict.outcome import Evidence, Outcome, Verdict
from bugbook.verdict.runner import Runner

each_bug = pytest.mark.parametrize("bug", discovery.built_in().all_bugs(), ids=lambda bug: bug.id)
IN_A_CHILD = """
from bugbook.bugs.{} import contract, faulty
from bugbook.measure.machine import Machine
contract.check(faulty, Machine.choose("cpu"))
"""


def outcome_of(bug, version):
    """The bug's own contract.py on that version, or else the repro with it in torch's place."""
    if not (bug.folder / "contract.py").exists():
        repro = replace(resolve(str(bug.folder)).with_fix(version), signature=bug.reenactment)
        if bug.gpus and (obstacle := drygpu.obstacle()):
            pytest.skip(obstacle)
        return Runner(dry_gpus=bug.gpus).run(repro)
    if version == "faulty" and Symptom.SIGNAL in bug.reenactment.symptoms:
        return Runner().run(Repro(IN_A_CHILD.format(bug.id), bug.reenactment))
    contract, module = (
        importlib.import_module(f"bugbook.bugs.{bug.id}.{name}") for name in ("contract", version)
    )
    try:
        contract.check(module, Machine.choose("auto"))
    except (AssertionError, RuntimeError) as error:
        return judge_error(type(error).__name__, str(error), bug.reenactment)
    return Outcome(Verdict.ABSENT, Evidence.REAL)


@pytest.mark.slow
@each_bug
def test_the_fix_passes_what_the_fault_fails(bug):
    if (bug.folder / "faulty.py").exists():
        assert bug.reenactment.pattern
        faulty = outcome_of(bug, "faulty")
        assert faulty.verdict is Verdict.REPRODUCED, faulty.detail
    else:  # real releases have failed the same script
        assert history.current(resolve(str(bug.folder))).summary.affected
    fixed = outcome_of(bug, "fix")
    assert fixed.verdict is Verdict.ABSENT, fixed.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    "bug", [bug for bug in discovery.built_in().all_bugs() if bug.gpus], ids=lambda bug: bug.id
)
def test_a_repro_that_needs_a_gpu_gives_no_verdict_without_one(bug):
    outcome = Runner(env={"CUDA_VISIBLE_DEVICES": ""}).run_once(resolve(str(bug.folder)))
    assert outcome.verdict is Verdict.CANNOT_RUN, outcome.detail


@each_bug
def test_the_repros_stand_alone_on_old_pythons(bug):
    allowed = {"torch", *(Requirement(text).name for text in bug.packages)}
    for script in scripts_of(bug.folder):
        nodes = list(ast.walk(ast.parse(script.read_text(), feature_version=(3, 7))))
        modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
        others = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
        assert {"torch"} <= others <= allowed, script


@each_bug
def test_no_code_outside_its_folder_names_it(bug):
    elsewhere = [p for p in discovery.PACKAGE.rglob("*.py") if bug.folder not in p.parents]
    naming_it = {path.name for path in elsewhere if bug.id in path.read_text()}
    assert naming_it <= {"fixes.py", "migration.py"}  # which lists stored notebooks' old imports
