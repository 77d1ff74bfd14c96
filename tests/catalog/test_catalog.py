import json
import os
import subprocess
import sys

import pytest

from bugbook.catalog import bundle, discovery, parameters
from bugbook.catalog.records import Symptom
from bugbook.catalog.targets import resolve
from bugbook.cli import main
from bugbook.core.errors import UsageError

MINIMAL = 'format = 1\nid = "mine"\ntitle = "Größe"\n'


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = f'{MINIMAL}[signature]\nsymptoms = ["signal"]\npattern = "SIG"\n'
    (tmp_path / "bug.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    bug = discovery.load(tmp_path)
    assert bug.title == "Größe"
    assert bug.signature.matches(Symptom.SIGNAL, "SIGABRT")
    assert not bug.signature.matches(Symptom.EXCEPTION, "SIGABRT")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'format' is missing"),
        ("format = ", "Invalid value"),
        (MINIMAL.replace("1", "3"), "format 3 is not 1 to 2"),
        (MINIMAL.replace("mine", "../x"), "lower-case letters"),
        (MINIMAL + "gpu = 1", "Did you mean 'gpus'"),
        (MINIMAL + 'gpus = "1"', "Expected `int`.*gpus"),
        (MINIMAL + '[links]\nx = "javascript:1"', "not an http"),
        (MINIMAL + '[signature]\npattern = "("', "not a regular expression"),
        (MINIMAL + '[signature]\nsymptoms = ["crash"]', "Invalid enum value 'crash'"),
        (MINIMAL + "[signature]\npatern = 'x'", "Did you mean 'pattern'"),
        (MINIMAL + "timeout = 0", "> 0.*timeout"),
        (MINIMAL + "ranks = 17", "<= 16.*ranks"),
        (MINIMAL + "events = ['repro.py']", "events names 'repro.py', which is not"),
        (MINIMAL + "[env]\n'A=B' = '1'", "cannot be set"),
        (MINIMAL + "[replaces]\nldexp = 'ldexp'", "not a dotted name"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "bug.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=f"bug.toml: .*{message}"):
        discovery.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "bug.toml").write_text(MINIMAL, encoding=encoding)
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        discovery.load(tmp_path)


def test_what_a_repro_needs_comes_from_bug_toml_unless_a_flag_says_otherwise(tmp_path):
    (tmp_path / "bug.toml").write_text(f"{MINIMAL}timeout = 7\nranks = 2\n[env]\nTHREADS = 1")
    (tmp_path / "repro.py").write_text("import torch")
    target = resolve(str(tmp_path))
    assert (target.seconds, target.ranks, target.env) == (7, 2, {"THREADS": "1"})
    assert resolve(str(tmp_path), seconds=3).seconds == 3


def test_a_bundle_leaves_out_outputs_and_loops_and_says_what_did_not_fit(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(bundle, "MAX_BYTES", 10)
    for name in ("a/small", "big", "x.ipynb", "build/x", ".git/x", "env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x" * (11 if name == "big" else 1))
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(bundle.of(tmp_path).files) == ["a/small"]
    assert "leaves out big." in capsys.readouterr().err


def test_windows_is_told_what_to_use(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(["list"]) == 1
    assert "WSL" in capsys.readouterr().err


def test_the_reading_order_has_no_ties():
    orders = [bug.order for bug in discovery.built_in().all_bugs()]
    assert orders == sorted(set(orders))


def test_list_json_is_all_that_goes_to_stdout(capsys):
    assert main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert listed["format"] == 1
    assert [bug["id"] for bug in listed["bugs"]] == [
        bug.id for bug in discovery.built_in().all_bugs()
    ]


def test_list_imports_nothing_heavy():
    code = "import sys; from bugbook.cli import main; main(['list']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "nbformat", "matplotlib", "IPython"} & set(loaded)


def test_parameters_are_taken_as_a_shell_or_papermill_gives_them():
    parsed = parameters.parse({"device": " CUDA:1", "max_mib": 1e3, "repeats": "5"})
    assert parsed == parameters.Parameters("cuda:1", 1000, 5)


@pytest.mark.parametrize("value", [True, None, "nan", "inf", -1, 2, 3.5, [5]])
def test_an_ill_typed_count_is_refused(value):
    with pytest.raises(UsageError, match="repeats must be"):
        parameters.parse({"repeats": value})


def test_a_command_ends_in_silence_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-m", "bugbook", "list"]
        ended = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (141, b"")
