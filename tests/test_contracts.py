"""Over the whole catalog: each faulty version fails as its bug.toml says, and each fix passes."""

import ast
import importlib
import re
import sys

import pytest

from bugbook import catalog
from bugbook.batch.refresh import code_digest
from bugbook.isolate.script import run_script
from bugbook.isolate.verdict import judge_error
from bugbook.measure.machine import Machine
from bugbook.model import Evidence, Symptom, Verdict
from bugbook.releases.targets import scripts_of
from bugbook.report import notebooks

each_bug = pytest.mark.parametrize("bug", catalog.all_bugs(), ids=lambda bug: bug.id)
each_chapter = pytest.mark.parametrize("chapter", catalog.chapters(), ids=lambda c: c.id)
IN_A_CHILD = """
from bugbook.bugs.{} import contract, faulty
from bugbook.measure.machine import Machine
contract.check(faulty, Machine.choose("cpu"))
"""


def check(bug, version):
    contract, module = (
        importlib.import_module(f"bugbook.bugs.{bug.id}.{name}") for name in ("contract", version)
    )
    contract.check(module, Machine.choose("auto"))


@each_bug
def test_the_fix_passes(bug):
    check(bug, "fix")


@each_bug
def test_the_faulty_version_fails(bug):
    assert bug.reenactment.pattern
    if Symptom.SIGNAL in bug.reenactment.symptoms:
        outcome = run_script(IN_A_CHILD.format(bug.id), bug.reenactment, Evidence.REENACTED)
        verdict, detail = outcome.verdict, outcome.detail
    else:
        with pytest.raises((AssertionError, RuntimeError)) as caught:
            check(bug, "faulty")
        verdict, _, detail = judge_error(caught.typename, str(caught.value), bug.reenactment)
    assert verdict is Verdict.REPRODUCED, detail


@each_bug
def test_the_repros_stand_alone_on_old_pythons(bug):
    for script in scripts_of(bug.folder):
        nodes = list(ast.walk(ast.parse(script.read_text(), feature_version=(3, 7))))
        modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
        assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"torch"}


@each_bug
def test_no_code_outside_its_folder_names_it(bug):
    elsewhere = [p for p in catalog.PACKAGE.rglob("*.py") if bug.folder not in p.parents]
    assert [path.name for path in elsewhere if bug.id in path.read_text()] == []


@each_chapter
def test_the_committed_notebook_is_whole_current_and_small(chapter):
    notebook = notebooks.read(chapter.notebook)
    assert notebooks.failure(notebook) is None
    assert notebook.metadata.bugbook.code_sha256 == code_digest(notebook), "run `make refresh`"
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in notebook.cells) == 1
    assert chapter.notebook.stat().st_size < 600_000
    assert not re.search(r'File \\"/', chapter.notebook.read_text()), "it shows a local path"
    if chapter.bug:
        assert notebooks.records(notebook)["reenactment"]["verdict"] == "reproduced"
