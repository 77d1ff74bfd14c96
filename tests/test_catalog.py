import json
import subprocess
import sys

import pytest

from bugbook import catalog, parameters
from bugbook.cli import main
from bugbook.errors import UsageError
from bugbook.model import Symptom

MINIMAL = 'format = 1\nid = "mine"\ntitle = "Größe"\n'


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = f'{MINIMAL}[signature]\nsymptoms = ["signal"]\npattern = "SIG"\n'
    (tmp_path / "bug.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    bug = catalog.load(tmp_path)
    assert bug.title == "Größe"
    assert bug.signature.matches(Symptom.SIGNAL, "SIGABRT")
    assert not bug.signature.matches(Symptom.EXCEPTION, "SIGABRT")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'format' is missing"),
        ("format = ", "Invalid value"),
        (MINIMAL.replace("1", "2"), "format 2 is not 1"),
        (MINIMAL.replace("mine", "../x"), "lower-case letters"),
        (MINIMAL + "gpu = 1", "Did you mean 'gpus'"),
        (MINIMAL + 'gpus = "1"', "gpus must be a whole number"),
        (MINIMAL + '[links]\nx = "javascript:1"', "not an http"),
        (MINIMAL + '[signature]\npattern = "("', "not a regular expression"),
        (MINIMAL + '[signature]\nsymptoms = ["crash"]', "unknown symptom"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "bug.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=f"bug.toml: .*{message}"):
        catalog.load(tmp_path)


def test_the_reading_order_has_no_ties():
    orders = [bug.order for bug in catalog.all_bugs()]
    assert orders == sorted(set(orders))


def test_list_json_is_all_that_goes_to_stdout(capsys):
    assert main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert listed["format"] == 1
    assert [bug["id"] for bug in listed["bugs"]] == [bug.id for bug in catalog.all_bugs()]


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
