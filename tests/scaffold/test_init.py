"""`bugbook init`, and the commands inside the workbook that it makes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from bs4 import BeautifulSoup
from expecttest import assert_expected_inline

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.notebook import notebooks, results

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


def test_the_example_plots_time_and_memory():
    plots = notebooks.plots(notebooks.read(EXAMPLE / f"{EXAMPLE.name}.ipynb"))
    measured = [plot["alt"] for plot in plots if len(plot.get("points", ())) == 3]
    assert measured == ["time per call against input size", "peak memory against input size"]


def test_inside_a_repository_the_workflow_checks_the_workbooks_folder(tmp_path, capsys):
    (tmp_path / "library/.git").mkdir(parents=True)
    os.chdir(tmp_path / "library")
    assert main(["init", "known: bugs"]) == 0
    printed = capsys.readouterr().out
    assert_expected_inline(
        printed,
        """\
Made the workbook 'known: bugs' in known: bugs, with the example softmax_overflow. In that folder:
  bugbook new repro.py --id my_bug   adds a bug
  bugbook run && bugbook site        executes the notebooks and builds their pages
  bugbook run --update               stores their new outputs in them
  pytest                             checks their stored outputs, with nbval
For CI on GitHub, set BUGBOOK_SOURCE in .github/workflows/bugbook.yml.
Then move that file to the same place under the top of your repository.
""",
    )
    workflow = yaml.safe_load(Path("known: bugs/.github/workflows/bugbook.yml").read_text())
    *_, install, check = workflow["jobs"]["notebooks"]["steps"]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", **workflow["env"]}

    def run(step):
        command, folder = ["bash", "-ec", step["run"]], step.get("working-directory")
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    assert "BUGBOOK_SOURCE: set it" in run(install).stderr
    assert (ran := run(check)).returncode == 0, ran.stdout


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


def test_nbval_fails_when_the_fix_is_broken():
    shutil.copy(EXAMPLE / "toy.py", EXAMPLE / "fix.py")
    assert "with the fix: AssertionError" in nbval().stdout


def test_a_verdict_that_contradicts_the_history_fails_the_run():
    shutil.copy(EXAMPLE / "fix.py", EXAMPLE / "toy.py")
    assert main(["run"]) == 1
    assert "history.json has reproduced" in results.load(Path("build/run"))[EXAMPLE.name].error
