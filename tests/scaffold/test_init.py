"""`bugbook init`, and the commands inside the workbook that it makes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.notebook import results

pytest.importorskip("tomlkit", reason="`bugbook init` needs tomlkit")

TITLE = 'Größe <b>"bugs"</b>'
EXAMPLE = Path("bugs/softmax_overflow")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("a workbook")
    (root / ".gitignore").write_text("mine")
    assert main(["init", str(root), "--title", TITLE]) == 0
    return root


@pytest.fixture
def _inside(made, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(discovery.PACKAGE.parent))
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "copy"))


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_inside")]


def nbval():
    return subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)


def test_it_loses_nothing_and_is_found_from_any_of_its_folders(capsys):
    assert Path(".gitignore").read_text() == "mine"
    assert main(["init", "."]) == 2
    os.chdir(EXAMPLE)
    assert main(["list", "--json"]) == 0
    assert [bug["id"] for bug in json.loads(capsys.readouterr().out)["bugs"]] == [EXAMPLE.name]
    assert main(["matrix", EXAMPLE.name]) == 0
    assert "reproduced" in capsys.readouterr().out


def test_a_new_bug_finds_a_shared_helper_and_joins_the_site(tmp_path):
    pytest.importorskip("pyflakes", reason="`bugbook new` needs pyflakes")
    Path("helpers.py").write_text("WANTED = 3")
    (tmp_path / "a.py").write_text("import helpers\nassert helpers.WANTED == 2")
    assert main(["new", str(tmp_path / "a.py"), "--id", "a_sum", "--trust"]) == 0
    assert main(["site", "--from", "."]) == 0
    index = BeautifulSoup(Path("build/site/index.html").read_text("utf-8"), "html.parser")
    assert index.h1.get_text() == index.title.get_text() == TITLE
    assert [a["href"] for a in index.main("a")] == ["softmax_overflow.html", "a_sum.html"]
    assert [badge.get_text() for badge in index.select(".index .badge")] == ["reproduced"] * 2


def test_nbval_passes_until_the_fix_is_broken():
    assert (ran := nbval()).returncode == 0, ran.stdout
    shutil.copy(EXAMPLE / "toy.py", EXAMPLE / "fix.py")
    assert "with the fix: AssertionError" in nbval().stdout


def test_a_verdict_that_contradicts_the_history_fails_the_run():
    shutil.copy(EXAMPLE / "fix.py", EXAMPLE / "toy.py")
    assert main(["run"]) == 1
    assert "history.json has reproduced" in results.load(Path("build/run"))[EXAMPLE.name].error
