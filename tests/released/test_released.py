"""What was released must keep working.

Commit 50c84bd itself wrote what is directly in files/, and commit 4672302 wrote files/4672302/.
"""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
import typing
from dataclasses import asdict
from pathlib import Path

import papermill
import pytest
from toy_torch import make_python

import bugbook
from bugbook.catalog import discovery
from bugbook.catalog.targets import resolve
from bugbook.cli import main
from bugbook.hunt.findings import saving
from bugbook.hunt.findings.faults import stored_hunt
from bugbook.hunt.findings.results import load_findings
from bugbook.notebook import notebooks, results
from bugbook.releases import history
from bugbook.report import magic
from tools.gpu.progress import Progress
from tools.gpu.steps import Step

FILES = Path(__file__).with_name("files")
ROOT = FILES.parents[2]
BUGS = ["workbook/bugs/softmax_overflow", "zero_gradient"]
OLD_IMPORT = "from bugbook.reporting.notebook import Report"
NEW_IMPORT = "from bugbook import Workbook as Report"


def stored(name):
    return json.loads((FILES / name).read_text())


SURFACES = [stored("surface.json"), stored("4672302/surface.json")]
LATEST = SURFACES[-1]


def released(part):
    """Each release's entries, as a name and its value."""
    return [
        pytest.param(name, value, id=f"{surface['commit']}-{name}")
        for surface in SURFACES
        for name, value in surface[part].items()
    ]


def keys(value, above=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, above)}
    items = value.items() if isinstance(value, dict) and above != ".bugs.links" else ()
    return {
        key for name, item in items for key in (f"{above}.{name}", *keys(item, f"{above}.{name}"))
    }


def assert_contains(now, then):
    """Whatever `then` held is in `now`, which may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_contains(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_contains(*pair)
    else:
        assert now == then


def assert_takes(function, signature):
    """Every call that fitted `signature` still fits."""
    scope = {}
    exec(f"def released{signature}: ...", scope)
    then = inspect.signature(scope["released"]).parameters
    now = inspect.signature(function).parameters

    for old in then.values():
        assert now[old.name].default == old.default
        assert now[old.name].kind in (old.kind, old.POSITIONAL_OR_KEYWORD)
    added = [p for p in now.values() if p.name not in then]
    by_position = [p for p in then.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    assert all(p.default is not p.empty for p in added)
    assert list(now)[: len(by_position)] == [p.name for p in by_position]


def assert_passes_nbval(folder):
    command = [sys.executable, "-m", "pytest", "-p", "bugbook.pytest_plugin"]
    assert subprocess.run(command, cwd=folder).returncode == 0


@pytest.fixture
def report(tmp_path):
    return shutil.copytree(FILES / "gradient", tmp_path / "gradient")


@pytest.mark.parametrize(("command", "flags"), released("commands"))
def test_every_command_has_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(flags) <= set(re.findall(r"-[\w-]+", capsys.readouterr().out))


def test_every_make_target_is_there():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {target for surface in SURFACES for target in surface["make"]} <= set(targets)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "flags"), LATEST["make_flags"].items())
def test_a_make_target_has_its_flags(target, flags):
    command = ["make", target, "ARGS=--help", f"PYTHON={sys.executable}"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert set(flags) <= set(re.findall(r"-[\w-]+", printed))


@pytest.mark.parametrize("flag", LATEST["magic"])
def test_the_magic_has_its_flags(flag):
    with pytest.raises(bugbook.UsageError, match=f"argument {flag}: expected one argument"):
        magic.repro(flag, "pass")


@pytest.mark.parametrize(("name", "signature"), released("functions"))
def test_every_function_takes_what_it_took(name, signature):
    assert_takes(pkgutil.resolve_name(name), signature)


@pytest.mark.parametrize(("name", "signature"), LATEST["measured"].items())
def test_what_measure_returns_has_its_methods(name, signature):
    assert_takes(
        getattr(typing.get_type_hints(bugbook.Workbook.measure)["return"], name), signature
    )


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
    assert_passes_nbval(report)
    assert (report / "gradient.ipynb").read_bytes() == (
        FILES / "gradient/gradient.ipynb"
    ).read_bytes()


@pytest.mark.slow
def test_update_stores_the_migrated_code_of_the_first_reports(report, tmp_path):
    assert main(["run", str(report), "--update", "--out", str(tmp_path / "out")]) == 0
    notebook = notebooks.read(report / "gradient.ipynb")
    assert notebooks.code_cells(notebook)[1].source.startswith(NEW_IMPORT)
    assert notebooks.records(notebook)["usage"]


@pytest.mark.slow
def test_the_edit_in_the_changelog_is_enough_for_plain_papermill(report):
    path = report / "gradient.ipynb"
    path.write_text(path.read_text().replace(OLD_IMPORT, NEW_IMPORT))
    fresh = papermill.execute_notebook(path, None, cwd=report, progress_bar=False)
    assert notebooks.difference(notebooks.read(path), fresh) is None


@pytest.fixture
def second(tmp_path, monkeypatch):
    """A copy of what commit 4672302 wrote."""
    monkeypatch.setenv("PYTHONPATH", str(discovery.PACKAGE.parent))
    return shutil.copytree(FILES / "4672302", tmp_path / "second")


@pytest.mark.parametrize("name", ["workbook/bugbook.toml", *(f"{bug}/bug.toml" for bug in BUGS)])
def test_every_key_of_a_toml_file_is_read(name):
    path = FILES / "4672302" / name
    read = discovery.around if path.name == "bugbook.toml" else discovery.load
    table = tomllib.loads(path.read_text())
    del table["format"]
    assert_contains(asdict(read(path.parent)), table)


@pytest.mark.parametrize("bug", BUGS)
def test_a_history_of_format_2_opens_whole_and_is_current(bug):
    folder = FILES / "4672302" / bug
    loaded = history.load(folder)
    for entry in stored(folder / history.NAME)["records"]:
        now = [asdict(one) | {"detail": one.detail} for one in loaded[entry["script"]].results]
        assert_contains(now, entry["results"])
    assert not history.stale(folder)


def test_a_history_of_format_2_survives_a_new_recording(second, tmp_path):
    folder = second / "zero_gradient"
    before = history.load(folder)
    assert main(["matrix", str(folder), "--record", "--python", str(make_python(tmp_path))]) == 0
    after = history.load(folder)
    assert after["repro.py"].results[1:] == before["repro.py"].results
    assert after["repro_cuda.py"].results == before["repro_cuda.py"].results


def test_the_steps_of_a_gpu_run_are_remembered(second):
    setting = stored("4672302/steps.json")["steps"]["test-ldexp"]["setting"]
    step = Step("test-ldexp", ())
    assert Progress(second, setting, [step]).status(step) == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("place", "targets"), [("workbook", []), ("zero_gradient", ["."])])
def test_a_workbook_and_a_report_pass_nbval_run_and_make_a_page(
    second, monkeypatch, place, targets
):
    monkeypatch.chdir(second / place)
    assert_passes_nbval(second / place)
    assert main(["run", *targets]) == 0
    assert main(["site"]) == 0
    ((name, result),) = results.load(Path("build/run")).items()
    assert result.verdict in ("reproduced", "absent")
    assert result.verdict in Path(f"build/site/{name}.html").read_text()
