import json
import os
import subprocess
import sys

import pytest
from toy_torch import make_python

from bugbook.cli import main
from bugbook.core import catalog
from bugbook.core.errors import UsageError
from bugbook.core.records import DeviceEvent, Evidence, Verdict
from bugbook.core.targets import resolve
from bugbook.releases import history
from bugbook.releases.result import Result

TOML = 'format = 1\nid = "toy"\ntitle = "Toy"\n[signature]\npattern = "too old"\n'
REPRO = "import torch\nassert torch.__version__ >= '2', 'too old'\n"
every_bug = pytest.mark.parametrize("bug", catalog.built_in().all_bugs(), ids=lambda bug: bug.id)


@every_bug
def test_every_bug_has_a_current_history(bug):
    assert history.stale(bug.folder) == {}, "record it again with `bugbook matrix --record`"


@every_bug
def test_every_record_ran_somewhere_and_has_no_local_path(bug):
    for record in history.load(bug.folder).values():
        assert any(result.runs for result in record.results)
        evidence = Evidence.DRY_GPU if record.dry_gpus else Evidence.REAL
        assert {result.evidence for result in record.results} == {evidence}
    text = (bug.folder / history.NAME).read_text()
    # torch's own log lines name "site-packages/torch/...", which is the same on every machine.
    assert not [place for place in ("/site-packages", ".cache/", "/tmp/") if place in text]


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
    return {r.torch: r.verdict for r in history.load(folder)[script].results}


def test_nothing_is_recorded_at_first(folder):
    assert history.load(folder) == {}
    assert history.stale(folder) == {"repro.py": "it has not been recorded"}


def test_recordings_merge_in_order(folder, record, tmp_path_factory):
    assert [record(folder, version) for version in ("2.0.0+cpu", "1.13.1")] == [0, 0]
    assert list(verdicts(folder).items()) == [("1.13.1", "reproduced"), ("2.0.0+cpu", "absent")]
    recorded = history.load(folder)["repro.py"]
    assert recorded.on("2.0.0+cu130").verdict is Verdict.ABSENT
    assert recorded.on("2.0.1") is None
    assert str(recorded.summary).endswith("fixed in 2.0.0")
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


def test_a_comment_may_change(folder, record):
    record(folder, "1.13.1")
    (folder / "repro.py").write_text(f'"""What it shows."""\n\n{REPRO}# and why\n')
    assert history.stale(folder) == {}
    record(folder, "2.0.0")
    assert list(verdicts(folder)) == ["1.13.1", "2.0.0"]


def test_recordings_at_once_and_of_one_version_are_all_kept(folder, tmp_path):
    pythons = [make_python(tmp_path / str(number), "2.0.0") for number in range(6)]
    command = [sys.executable, "-m", "bugbook", "matrix", folder, "--record", "--python"]
    runs = [subprocess.Popen([*command, python]) for python in pythons]
    assert [run.wait() for run in runs] == [0] * 6
    assert len(history.load(folder)["repro.py"].results) == 6


def test_a_local_build_never_replaces_a_published_one_but_does_one_of_format_1(folder):
    def record(verdict, build, environment):
        result = Result(verdict, Evidence.REAL, torch="2.0.0", build=build, environment=environment)
        history.record(resolve(str(folder)), [result], 0)
        return [result.verdict for result in history.load(folder)["repro.py"].results]

    record(Verdict.REPRODUCED, "local build", "")
    assert record(Verdict.ABSENT, "installed", "installed") == ["absent"]
    assert record(Verdict.REPRODUCED, "PyPI wheel", "") == ["absent", "reproduced"]
    assert history.load(folder)["repro.py"].on("2.0.0", "elsewhere").verdict == "absent"


def test_the_table_is_printed_when_the_record_cannot_be_written(
    folder, record, monkeypatch, capsys
):
    monkeypatch.setattr(os, "fsync", lambda file: os.close(-1))
    assert record(folder, "1.13.1") == 1
    assert "reproduced" in capsys.readouterr().out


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
        Verdict.ABSENT, Evidence.DRY_GPU, torch="1.1.0", events=(launch,), target="repro.py"
    )
    lost = [
        Result(Verdict.CANNOT_RUN, Evidence.DRY_GPU, torch=v, target="repro.py")
        for v in ("0.3.1", "1.1.0")
    ]
    history.record(resolve(str(folder)), [ran], 2)
    history.record(resolve(str(folder)), lost, 2)
    assert history.load(folder)["repro.py"].results == (lost[0], ran)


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
        (json.dumps({"format": 3}), "format 3 is not 1 to 2"),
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
