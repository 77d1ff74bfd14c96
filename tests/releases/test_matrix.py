import json
from pathlib import Path

import pytest
import torch
from toy_torch import imports_by, make_python

from bugbook.catalog import discovery
from bugbook.catalog.records import Repro
from bugbook.catalog.targets import resolve
from bugbook.cli import main
from bugbook.core.markup import KEPT_CHARACTERS
from bugbook.core.privacy import without_paths
from bugbook.releases import cache
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, plan
from bugbook.verdict.runner import Runner

pytestmark = pytest.mark.slow

needs_sharing = pytest.mark.skipif(
    not Runner().can_fork(Repro("import torch")), reason="the import is shared on Linux only"
)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def script(body, name="a.py"):
    Path(name).write_text(f"import torch\n{body}\n")
    return name


def on(*versions):
    return [f"--python={make_python(Path(version).absolute(), version)}" for version in versions]


@pytest.fixture
def matrix(capsys):
    def matrix(*arguments):
        assert main(["matrix", *arguments]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return matrix


def test_by_default_it_uses_the_running_interpreter(matrix):
    table = matrix(script("assert torch.ones(2).sum() == 3, 'bad sum'"), "--json")
    expected = {
        "target": "a.py",
        "torch": torch.__version__,
        "verdict": "reproduced",
        "evidence": "real",
        "symptom": "assertion",
        "detail": "AssertionError: bad sum",
        "failures": 1,
        "runs": 1,
    }
    assert table["format"] == 1
    assert [{key: result[key] for key in expected} for result in table["results"]] == [expected]


def test_a_bug_in_one_release_only(matrix):
    printed = matrix(script("assert torch.release != '2.1.0'"), *on("2.0.1", "2.1.0", "2.1.1"))
    assert "Broke in 2.1.0; fixed in 2.1.1." in printed
    assert "compare/v2.0.1...v2.1.0" in printed
    assert "compare/v2.1.0...v2.1.1" in printed


def test_match_tells_the_bug_from_another_failure(matrix):
    name = script("raise RuntimeError(torch.__version__)")
    table = matrix(name, *on("1.0.0", "2.0.0"), "--match", r"Error: 2\.", "--json")
    assert [result["verdict"] for result in table["results"]] == ["different", "reproduced"]
    assert table["summaries"][0]["changes"] == []


def test_runs_are_counted_and_each_has_its_own_process(matrix, tmp_path):
    tally = repr(str(tmp_path / "tally"))
    name = script(
        f"print(file=open({tally}, 'a'), flush=True)\nassert len(open({tally}).read()) % 3"
    )
    printed = matrix(name, script("pass", "b.py"), *on("2.0.0"), "--runs", "6", "--jobs", "1")
    assert "2/6" in printed
    assert "Flaky on 2.0.0" in printed
    assert imports_by(Path("2.0.0/python")) == 12


def test_a_script_that_only_prints_is_grouped_and_not_called_clean(matrix):
    name = script("print(0 if torch.__version__ == '2.1.0' else '0.125\\x1b[2J')  # no assert")
    printed = matrix(name, *on("2.0.0", "2.1.0", "2.2.0"))
    assert "checked nothing" in printed
    assert "Absent on" not in printed
    assert "Output on 2.0.0, 2.2.0:\n  0.125\\x1b[2J\nOutput on 2.1.0:\n  0\n" in printed


def test_long_outputs_are_trimmed_and_still_told_apart(matrix):
    name = script("print('a' * 10**5, torch.__version__, 'z' * 10**5)")
    outputs = matrix(name, *on("2.0.0", "2.1.0"), "--json")["summaries"][0]["outputs"]
    assert [len(output["stdout"]) < KEPT_CHARACTERS + 100 for output in outputs] == [True, True]


@needs_sharing
@pytest.mark.parametrize(("option", "imports"), [("--json", 2), ("--fresh", 13)])
def test_many_scripts_share_an_import_and_keep_their_order(matrix, option, imports):
    names = [script(f"assert {number % 3}", f"{number}.py") for number in range(12)]
    names.insert(5, script("import os; os.environ['A'] = '1'"))
    results = matrix(*names, *on("2.0.0"), "--jobs", "1", "--json", option)["results"]
    assert [result["target"] for result in results] == names
    assert [r["target"] for r in results if r["failures"]] == ["0.py", "3.py", "6.py", "9.py"]
    assert imports_by(Path("2.0.0/python")) == imports


@needs_sharing
@pytest.mark.parametrize(
    ("scripts", "builds", "sizes"),
    [(3, 1, [3]), (13, 1, [7, 6]), (13, 2, [13, 13]), (300, 1, [100] * 3)],
)
def test_batches_fill_the_workers_with_few_imports(scripts, builds, sizes):
    targets = [resolve(script("pass"))] * scripts
    batches = plan(targets, [Build(f"2.{n}.0") for n in range(builds)], Options(), workers=2)
    assert [len(batch.targets) for batch in batches] == sizes


def test_an_interpreter_that_cannot_help_is_cannot_run(matrix):
    Path("garbage").write_bytes(b"\0\1")
    Path("garbage").chmod(0o755)
    broken = make_python(Path("broken").absolute(), body="raise ImportError('no _C')")
    results = matrix(script("pass"), "--python=./garbage", f"--python={broken}", "--json")[
        "results"
    ]
    assert [result["verdict"] for result in results] == ["cannot-run"] * 2
    assert "does not start" in results[0]["detail"]
    assert "no _C" in results[1]["detail"]


def test_dry_gpus_without_a_cuda_build_say_so(matrix):
    (result,) = matrix(script("pass"), *on("2.0.0"), "--dry-gpus", "2", "--json")["results"]
    assert (result["verdict"], result["evidence"]) == ("cannot-run", "dry-gpu")
    assert "dry GPUs need" in result["detail"]


def test_dry_gpus_are_suggested_for_a_script_that_finds_no_gpu(matrix):
    printed = matrix(script("raise RuntimeError('No CUDA GPUs are available')"), *on("2.0.0"))
    assert "With --dry-gpus N" in printed


def test_a_bug_id_or_folder_brings_its_signature():
    bug = discovery.built_in().all_bugs()[0]
    for name in (bug.id, str(bug.folder), str(bug.repro)):
        assert resolve(name).signature == bug.signature


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffimport torch\r\nprint('é')\r\n".encode(),
        "import torch\rprint('é')".encode(),
        "# coding: latin-1\nimport torch\nprint('é')\n".encode("latin-1"),
    ],
)
def test_a_script_is_read_as_python_reads_it(matrix, data):
    Path("my repro.py").write_bytes(data)
    assert matrix("my repro.py", *on("2.0.0"), "--json")["results"][0]["stdout"] == "é\n"


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"", "no code"),
        (b"# to do\n", "no code"),
        (b">>> import torch\n", "not a Python script"),
        (b"import torch\0", "not a Python script"),
        ("import torch".encode("utf-16"), "not UTF-8"),
        (b"#" * (2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_script_is_refused(capsys, data, why):
    Path("a.py").write_bytes(data)
    assert main(["matrix", "a.py"]) == 2
    assert why in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["missing.py"], "no file or folder missing.py"),
        (["no_such_bug"], "unknown bug"),
        (["."], "neither a script nor a folder with a repro.py"),
        (["--match", "("], "not a regular expression"),
        (["--torch", "2.5..2.1"], "runs backwards"),
        (["--torch", ""], "not a release"),
        (["--python", "missing"], "not a program"),
        (["--python", "."], "Name the bin/python"),
        (["--dry-gpus", "999"], "from 1 to 16"),
        (["--runs", "1000000"], "at most"),
    ],
)
def test_bad_usage_is_refused_before_any_work(capsys, arguments, why):
    assert main(["matrix", script("pass"), *arguments, *on("2.0.0")]) == 2
    assert why in capsys.readouterr().err
    assert not Path("2.0.0/imports").exists()


def test_this_machines_folders_are_left_out():
    prefix = cache.folder_of("2.1.0", "PyPI") / "prefix"
    text = (
        f'File "{prefix}/lib/python3.7/site-packages/torch/tensor.py", line 1\n'
        "/opt/venv/lib/python3.13/dist-packages/torch/nn.py:4: UserWarning\n"
        "at /pytorch/aten/Loops.cuh, 1/2"
    )
    assert without_paths(text) == (
        'File "torch/tensor.py", line 1\ntorch/nn.py:4: UserWarning\n'
        "at /pytorch/aten/Loops.cuh, 1/2"
    )
