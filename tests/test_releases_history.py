import json
import subprocess
import sys

import pytest
from toy_torch import make_python

from bugbook import catalog
from bugbook.cli import main
from bugbook.errors import UsageError
from bugbook.model import DeviceEvent, Evidence, Verdict
from bugbook.releases import history
from bugbook.releases.result import Result
from bugbook.releases.targets import resolve

TOML = 'format = 1\nid = "toy"\ntitle = "Toy"\n[signature]\npattern = "too old"\n'
REPRO = "import torch\nassert torch.__version__ >= '2', 'too old'\n"
every_bug = pytest.mark.parametrize("bug", catalog.all_bugs(), ids=lambda bug: bug.id)


@every_bug
def test_every_bug_has_a_current_history(bug):
    assert history.stale(bug.folder) == {}, "record it again with `bugbook matrix --record`"


@every_bug
def test_every_record_ran_somewhere_and_has_no_local_path(bug):
    for record in history.load(bug.folder).records.values():
        assert any(result.runs for result in record.results)
        evidence = Evidence.DRY_GPU if record.dry_gpus else Evidence.REAL
        assert {result.evidence for result in record.results} == {evidence}
    text = (bug.folder / history.NAME).read_text()
    assert not [place for place in ("site-packages", ".cache/", "/tmp/") if place in text]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "toy").mkdir()
    (folder / "bug.toml").write_text(TOML)
    (folder / "repro.py").write_text(REPRO)
    return folder


@pytest.fixture
def record(tmp_path_factory):
    def record(target, version, *options):
        python = make_python(tmp_path_factory.mktemp("env"), version)
        return main(["matrix", str(target), "--record", "--python", str(python), *options])

    return record


def verdicts(folder, script="repro.py"):
    return {r.torch: r.verdict for r in history.load(folder).records[script].results}


def test_nothing_is_recorded_at_first(folder):
    assert history.load(folder) is None
    assert history.stale(folder) == {"repro.py": "it has not been recorded"}


def test_recordings_merge_in_order(folder, record, tmp_path_factory):
    assert [record(folder, version) for version in ("2.0.0+cpu", "1.13.1")] == [0, 0]
    assert list(verdicts(folder).items()) == [("1.13.1", "reproduced"), ("2.0.0+cpu", "absent")]
    recorded = history.load(folder)
    assert recorded.on("2.0.0+cu130").verdict is Verdict.ABSENT
    assert recorded.on("2.0.1") is None
    assert str(recorded.records["repro.py"].summary).endswith("fixed in 2.0.0")
    assert history.stale(folder) == {}
    assert str(tmp_path_factory.getbasetemp()) not in (folder / history.NAME).read_text()


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [("repro.py", REPRO + "pass\n", "has changed"), ("bug.toml", TOML[:-6] + '"\n', "signature")],
)
def test_a_change_makes_the_record_stale_and_then_starts_it_afresh(folder, record, name, text, why):
    record(folder, "1.13.1")
    (folder / name).write_text(text)
    assert why in history.stale(folder)["repro.py"]
    record(folder, "2.0.0")
    assert list(verdicts(folder)) == ["2.0.0"]


def test_a_windows_checkout_is_not_stale(folder, record):
    record(folder, "2.0.0")
    for name in ("repro.py", history.NAME):
        text = (folder / name).read_text()
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert history.stale(folder) == {}


def test_an_extra_script_has_its_own_record_and_matches_any_failure(folder, record):
    record(folder, "2.0.0")
    (extra := folder / "repro_more.py").write_text("import torch\n1 / 0\n")
    assert list(history.stale(folder)) == ["repro_more.py"]
    record(extra, "2.0.0")
    assert verdicts(folder, "repro_more.py") == {"2.0.0": "reproduced"}
    assert verdicts(folder) == {"2.0.0": "absent"}
    extra.unlink()
    assert "no longer exists" in history.stale(folder)["repro_more.py"]


def test_a_result_survives_the_file_and_a_later_cannot_run(folder):
    launch = DeviceEvent("launch", 1, 0, "add", (2, 1, 1), (128, 1, 1))
    ran = Result(
        "repro.py", "1.1.0", "PyPI wheel", Verdict.ABSENT, Evidence.DRY_GPU, events=(launch,)
    )
    lost = [
        Result("repro.py", v, "", Verdict.CANNOT_RUN, Evidence.DRY_GPU) for v in ("0.3.1", "1.1.0")
    ]
    history.record(resolve(str(folder)), [ran], 2)
    history.record(resolve(str(folder)), lost, 2)
    assert history.load(folder).records["repro.py"].results == (lost[0], ran)


def test_what_cannot_be_recorded_is_refused_and_changes_nothing(folder, record, capsys):
    record(folder, "2.0.0")
    before = (folder / history.NAME).read_bytes()
    (folder / "other.py").write_text(REPRO)
    for arguments, why in [
        ((folder / "other.py", "1.0.0"), "must be a repro.py"),
        ((folder, "1.0.0", "--match", "x"), "Drop --match"),
        ((folder, "1.0.0", "--dry-gpus", "1"), "was recorded without --dry-gpus"),
    ]:
        assert record(*arguments) == 2
        assert why in capsys.readouterr().err
    assert (folder / history.NAME).read_bytes() == before


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (json.dumps({"format": 2}), "format 2 is not 1"),
        ('{"format": 1, "records": [{"script": "repro.py"}]}', "damaged"),
        ('{"format": 1, "rec', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(folder, text, why):
    (folder / history.NAME).write_text(text)
    with pytest.raises(UsageError, match=why):
        history.load(folder)


def test_reading_and_the_matrix_need_neither_torch_nor_the_installers():
    code = (
        "import sys, bugbook.releases.history, bugbook.releases.matrix\n"
        "print({'torch', 'rattler', 'uv', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
