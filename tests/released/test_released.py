"""What commit 50c84bd released must keep working. That commit itself wrote all of files/."""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from toy_torch import make_python

import bugbook
from bugbook.catalog.targets import resolve
from bugbook.cli import main
from bugbook.hunt.findings import saving
from bugbook.hunt.findings.faults import stored_hunt
from bugbook.hunt.findings.results import load_findings
from bugbook.notebook import results
from bugbook.releases import history

FILES = Path(__file__).with_name("files")


def stored(name):
    return json.loads((FILES / name).read_text())


SURFACE = stored("surface.json")


def keys(value, above=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, above)}
    items = value.items() if isinstance(value, dict) and above != ".bugs.links" else ()
    return {
        key for name, item in items for key in (f"{above}.{name}", *keys(item, f"{above}.{name}"))
    }


@pytest.fixture
def report(tmp_path):
    return shutil.copytree(FILES / "gradient", tmp_path / "gradient")


@pytest.mark.parametrize(("command", "flags"), SURFACE["commands"].items())
def test_every_command_has_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(flags) <= set(re.findall(r"-[\w-]+", capsys.readouterr().out))


def test_every_make_target_is_there():
    makefile = (FILES.parents[2] / "Makefile").read_text()
    assert set(SURFACE["make"]) <= set(re.findall(r"^([\w-]+):", makefile, re.MULTILINE))


@pytest.mark.parametrize(("name", "signature"), SURFACE["functions"].items())
def test_every_function_takes_what_it_took(name, signature):
    scope = {}
    exec(f"def released{signature}: ...", scope)
    then = inspect.signature(scope["released"]).parameters
    now = inspect.signature(pkgutil.resolve_name(name)).parameters

    def form(parameters):
        return [(p.name, p.kind, p.default) for p in parameters.values() if p.name in then]

    assert form(now) == form(then)
    added = [p for p in now.values() if p.name not in then]
    by_position = [p for p in then.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    assert all(p.default is not p.empty for p in added)
    assert list(now)[: len(by_position)] == [p.name for p in by_position]


@pytest.mark.parametrize("line", [*SURFACE["imports"], "from bugbook.errors import UsageError"])
def test_every_import_of_the_released_notebooks_works(line):
    line = re.sub(r"\.(product|radix) import", ".fix import", line)  # as CHANGELOG.md says
    exec(line, scope := {})
    assert line.split()[-1] in scope


def test_the_package_exports_its_classes():
    assert bugbook.Workbook is pkgutil.resolve_name("bugbook.report.workbook:Workbook")
    assert {"op", "detector", "detail", "evidence", "repro"} <= set(bugbook.Finding.__annotations__)
    with pytest.raises(bugbook.UsageError):
        bugbook.check(42)


def test_the_json_of_each_command_has_its_keys(report, tmp_path, capsys):
    pythons = [f"--python={make_python(tmp_path / v, v)}" for v in ("1.0.0", "2.0.0")]
    (report / "repro.py").write_text(
        "import torch\nassert torch.release > '2', 'the gradient is [0.0, 1.0, 2.0]'"
    )
    for name, arguments in {"list": [], "matrix": [str(report), *pythons]}.items():
        assert main([name, *arguments, "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["format"] == 1
        assert keys(stored(f"{name}.json")) <= keys(printed)


def test_a_history_opens_whole_and_survives_a_new_recording(report, tmp_path):
    (before,) = stored("gradient/history.json")["records"]
    assert main(["matrix", str(report), "--record", "--python", str(make_python(tmp_path))]) == 0
    (after,) = json.loads((report / history.NAME).read_text())["records"]
    assert [{key: new[key] for key in before["results"][0]} for new in after["results"][1:]] == (
        before["results"]
    )
    assert history.current(resolve(str(report))).on("2.11.0").verdict == "reproduced"


@pytest.mark.parametrize(
    ("verdict", "symptom", "detail"),
    [
        ("cannot-run", None, "an API is missing (AttributeError: no attribute 'f' (or 'g'))"),
        ("cannot-run", None, "conda-forge lacks it (404); PyPI lacks it"),
        ("reproduced", "timeout", "stopped at the time limit of 2 s"),
        ("different", "signal", "SIGABRT: free(): invalid pointer"),
    ],
)
def test_every_kind_of_detail_in_a_history_is_kept(report, verdict, symptom, detail):
    table = stored("gradient/history.json")
    table["records"][0]["results"][0].update(verdict=verdict, symptom=symptom, detail=detail)
    (report / history.NAME).write_text(json.dumps(table))
    assert history.load(report)["repro.py"].results[0].detail == detail


def test_results_and_findings_open_whole():
    assert list(map(asdict, results.load(FILES).values())) == stored("results.json")["results"]
    rewritten = load_findings(FILES / "findings.json").to_json()
    added = '   "why_cases_failed": {},\n'
    assert rewritten.replace(added, "") == (FILES / "findings.json").read_text()


def test_a_hunts_folder_takes_a_new_hunt(tmp_path):
    for name in ("findings.json", "findings.md"):
        shutil.copyfile(FILES / name, tmp_path / name)
    saving.save(stored_hunt(), tmp_path)
    assert (tmp_path / "findings.json").read_text() == stored_hunt().to_json()


@pytest.mark.slow
def test_a_report_runs_passes_nbval_and_makes_a_page(report, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    shutil.copy(FILES / "results.json", out)
    assert main(["run", str(report), "--out", str(out)]) == 0
    assert keys(json.loads((out / "results.json").read_text())) == keys(stored("results.json"))
    for source in (report, out):
        assert main(["site", "--from", str(source), "--out", str(tmp_path / "site")]) == 0
        assert "Peak resident memory" in (tmp_path / "site/gradient.html").read_text()
    command = [sys.executable, "-m", "pytest", "-p", "bugbook.pytest_plugin"]
    assert subprocess.run(command, cwd=report).returncode == 0
