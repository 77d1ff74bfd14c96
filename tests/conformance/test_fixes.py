"""`bugbook.fixes`: what it offers, and how little it brings with it."""

import ast
import inspect
import re
import subprocess
import sys

import pytest

from bugbook import fixes
from bugbook.catalog import discovery
from bugbook.releases import affected
from bugbook.releases.affected import Standing
from bugbook.releases.versions import parse

BUGS = discovery.built_in().all_bugs()
each_bug = pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.id)
ROOT = discovery.PACKAGE.parents[1]
IMPORTS = """
import sys, numpy.random, torch
before = set(sys.modules)
import bugbook.fixes
print(*set(sys.modules) - before)
"""


def test_it_imports_nothing_but_the_light_parts_of_torch_and_numpy():
    added = subprocess.check_output([sys.executable, "-c", IMPORTS], text=True).split()
    packages = {name.partition(".")[0] for name in added} - sys.stdlib_module_names
    assert packages <= {"bugbook", "torch", "numpy"}
    assert not {"torch._dynamo", "torch._inductor", "bugbook.core"} & set(added)


@each_bug
def test_a_fix_without_a_kernel_can_be_copied_alone(bug):
    nodes = list(ast.walk(ast.parse((bug.folder / "fix.py").read_text())))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    others = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert others <= {"torch", "numpy"} or (bug.folder / "kernel.py").exists()


@each_bug
def test_every_bug_since_2_4_has_a_public_fix(bug):
    if any(parse(name) >= parse("2.4.0") for name in affected.of(bug).that_are(Standing.SEEN)):
        homes = {getattr(fixes, name).__module__ for name in fixes.__all__}
        # By its source, since two bugs with one cure each hold a copy that stands alone.
        sources = {inspect.getsource(sys.modules[home]) for home in homes}
        assert (bug.folder / "fix.py").read_text() in sources


@each_bug
def test_what_a_card_or_a_notebook_recommends_is_public(bug):
    text = bug.workaround + (ROOT / "notebooks" / f"{bug.id}.ipynb").read_text()
    assert set(re.findall(r"bugbook\.fixes(?:\.| import )(\w+)", text)) <= set(fixes.__all__)


def test_the_table_has_every_name():
    table = (ROOT / "docs/fixes.md").read_text().partition("## The names")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)", " ".join(rows))) == sorted(fixes.__all__)
