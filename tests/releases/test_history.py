import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from toy_torch import make_python

from bugbook.catalog import discovery
from bugbook.catalog.targets import resolve, scripts_of
from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.drygpu import DeviceEvent
from bugbook.releases import history, recording
from bugbook.releases.result import Result
from bugbook.verdict.outcome import Evidence, Verdict

TOML = 'format = 1\nid = "toy"\ntitle = "Toy"\n[signature]\npattern = "too old"\n'
REPRO = "import torch\nassert torch.release >= '2', 'too old'\n"
FORMAT_1 = Path(__file__).parents[1] / "released/files/gradient/history.json"
every_bug = pytest.mark.parametrize("bug", discovery.built_in().all_bugs(), ids=lambda bug: bug.id)


@every_bug
def test_every_bug_has_a_current_history(bug):
    assert history.stale(bug.folder) == {}, "record it again with `bugbook matrix --record`"
    for script in scripts_of(bug.folder):  # or its notebook would show no releases
        assert history.current(resolve(str(script))), "record it without --match"


@every_bug
def test_every_record_ran_somewhere_and_has_no_local_path(bug):
    for record in history.load(bug.folder).values():
        assert any(result.runs for result in record.results)
        evidence = Evidence.DRY_GPU if record.dry_gpus else Evidence.REAL
        assert {result.evidence for result in record.results} == {evidence}
        assert any(result.events for result in record.results) == (record.script in bug.events)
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


def stored(folder):
    return json.loads((folder / history.NAME).read_text())


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("toy/repro.py", REPRO + "misspelt\n", "it has changed"),
        ("toy/bug.toml", TOML[:-6] + '"\n', "its signature has changed"),
        ("toy/helper.py", "import tools.sizes", "helper.py has changed"),
        ("tools/sizes.py", "", "tools/sizes.py has changed"),
        ("tools/base.py", "A = 2", "tools/base.py has changed"),
        ("toy/data.txt", "2", "data.txt has changed"),
    ],
)
def test_a_change_sets_results_aside_until_it_is_undone(folder, record, capsys, name, text, why):
    (root := folder.parent).joinpath("tools").mkdir()
    (root / "bugbook.toml").write_text('format = 1\ntitle = "Mine"')
    (root / "tools/sizes.py").write_text("from .base import A")
    (root / "tools/base.py").write_text("A = 1")
    (folder / "helper.py").write_text("from tools import sizes\nopen('data.txt')")
    (folder / "data.txt").write_text("1")
    (folder / "repro.py").write_text(f"import helper\n{REPRO}")
    record(folder, "1.13.1")
    (first,), before = stored(folder)["records"], (root / name).read_text()

    (root / name).write_text(text)
    assert why in history.stale(folder)["repro.py"]
    assert history.current(resolve(str(folder))) is None
    record(folder, "2.0.0")
    assert f"Set aside 1 result(s) of repro.py, because {why}" in capsys.readouterr().err
    assert list(verdicts(folder)) == ["2.0.0"]
    assert stored(folder)["earlier"] == [first]

    (root / name).write_text(before)
    assert history.stale(folder) == {}
    assert verdicts(folder) == {"1.13.1": "reproduced"}
    assert history.current(resolve(str(folder), with_files=False)).on("1.13.1")
    record(folder, "2.1.0")
    assert list(verdicts(folder)) == ["1.13.1", "2.1.0"]
    assert [r["torch"] for one in stored(folder)["earlier"] for r in one["results"]] == ["2.0.0"]


def test_a_helpers_comment_and_a_file_that_is_not_named_may_change(folder, record):
    (folder / "helper.py").write_text("A = 1")
    (folder / "fix.py").write_text("A = 1")
    (folder / "repro.py").write_text(f"import helper\n{REPRO}")
    record(folder, "2.0.0")
    (folder / "helper.py").write_text("A = 1  # why")
    (folder / "fix.py").write_text("A = 2")
    assert history.stale(folder) == {}


def test_a_renamed_script_keeps_its_results_even_after_another_recording(folder, record):
    (old := folder / "repro_old.py").write_text("import torch\n1 / 0\n")
    record(old, "1.13.1")
    new = old.rename(folder / "repro_new.py")
    assert list(history.stale(folder)) == ["repro.py"]
    record(folder, "2.0.0")
    assert history.stale(folder) == {}
    record(new, "2.0.0")
    assert list(verdicts(folder, "repro_new.py")) == ["1.13.1", "2.0.0"]
    assert "earlier" not in stored(folder)


def test_a_forgotten_match_loses_nothing(folder, record, capsys):
    (extra := folder / "repro_more.py").write_text("import torch\n1 / 0\n")
    record(extra, "1.13.1", "--match", "division")
    record(extra, "2.0.0")
    assert "of repro_more.py, because its signature has changed" in capsys.readouterr().err
    record(extra, "2.1.0", "--match", "division")
    assert list(verdicts(folder, "repro_more.py")) == ["1.13.1", "2.1.0"]


def test_a_recording_keeps_the_users_own_keys_and_a_link(folder, record, tmp_path):
    record(folder, "1.13.1")
    table = stored(folder)
    (entry,) = table["records"]
    for part in (table, entry, entry["signature"], entry["results"][0]):
        part["note"] = "mine"
    (kept := tmp_path / "kept.json").write_text(json.dumps(table))
    kept.chmod(0o600)
    (folder / history.NAME).unlink()
    (folder / history.NAME).symlink_to(kept)
    record(folder, "2.0.0")
    assert (folder / history.NAME).is_symlink()
    assert list(verdicts(folder)) == ["1.13.1", "2.0.0"]
    assert kept.read_text().count('"note": "mine"') == 4
    assert kept.stat().st_mode & 0o777 == 0o600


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
        recording.record(resolve(str(folder)), [result], 0)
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


LAUNCH = DeviceEvent("launch", 1, 0, "add", (2, 1, 1), (128, 1, 1))


def launched(version, **changes):
    result = Result(Verdict.ABSENT, Evidence.DRY_GPU, torch=version, events=(LAUNCH,))
    return dataclasses.replace(result, target="repro.py", **changes)


def events(folder):
    return {r.torch: r.events for r in history.load(folder)["repro.py"].results}


def test_events_are_recorded_where_bug_toml_asks_and_stay_where_they_are(folder):
    (folder / "bug.toml").write_text(f'events = ["repro.py"]\n{TOML}')
    recording.record(resolve(str(folder)), [launched("1.1.0"), launched("1.7.0")], 2)
    (folder / "bug.toml").write_text(TOML)
    again = launched("1.7.0", events=(LAUNCH, LAUNCH))
    recording.record(resolve(str(folder)), [again, launched("1.8.0")], 2)
    assert events(folder) == {"1.1.0": (LAUNCH,), "1.7.0": (LAUNCH, LAUNCH), "1.8.0": ()}


def test_each_result_is_one_line(folder):
    (folder / "bug.toml").write_text(f'events = ["repro.py"]\n{TOML}')
    results = [launched("1.1.0"), launched("1.7.0", stdout="a\nb\u2028\udcff")]
    recording.record(resolve(str(folder)), results, 2)
    lines = (folder / history.NAME).read_text().splitlines()
    printed = [json.loads(line.rstrip(","))["stdout"] for line in lines if '"verdict"' in line]
    assert printed == [result.stdout for result in results]


def test_a_result_that_is_recorded_again_keeps_the_users_own_keys(folder):
    recording.record(resolve(str(folder)), [launched("1.1.0")], 2)
    table = stored(folder)
    table["records"][0]["results"][0]["note"] = "mine"
    (folder / history.NAME).write_text(json.dumps(table))
    recording.record(resolve(str(folder)), [launched("1.1.0", stdout="new")], 2)
    (result,) = stored(folder)["records"][0]["results"]
    assert (result["stdout"], result["note"]) == ("new", "mine")


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_file_loses_nothing_when_another_script_is_recorded(folder, record, version):
    table = json.loads(FORMAT_1.read_text()) | {"format": version, "table": {"a": [[[[{}]]]]}}
    (entry,) = table["records"]
    entry["table"] = entry["signature"]["note"] = "mine"
    entry["results"][0].update(note=None, events=[{"kind": "set", "device": 0, "note": 1.5}])
    if version == 2:
        table["earlier"] = [entry | {"sha256": "other"}]
    (folder / history.NAME).write_text(json.dumps(table, indent=1))
    before = history.load(folder)["repro.py"]
    (folder / "repro_more.py").write_text(REPRO)
    assert record(folder / "repro_more.py", "2.0.0") == 0
    assert history.load(folder)["repro.py"] == before
    assert dict(leaves(table | {"format": 2})).items() <= dict(leaves(stored(folder))).items()


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, repr(value)


def test_a_result_survives_the_file_and_a_later_cannot_run(folder):
    (folder / "bug.toml").write_text(f'events = ["repro.py"]\n{TOML}')
    ran = launched("1.1.0")
    lost = [
        Result(Verdict.CANNOT_RUN, Evidence.DRY_GPU, torch=v, target="repro.py")
        for v in ("0.3.1", "1.1.0")
    ]
    recording.record(resolve(str(folder)), [ran], 2)
    recording.record(resolve(str(folder)), lost, 2)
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


def test_an_early_pass_of_a_script_that_only_prints_is_no_verdict(folder, record):
    (folder / "repro_print.py").write_text("import torch\nprint(1)")
    record(folder / "repro_print.py", "2.0.0")
    table = json.loads((folder / history.NAME).read_text())
    (result,) = table["records"][0]["results"]
    assert result["verdict"] == "cannot-run"
    del result["observed"]
    result.update(verdict="absent", reason=None)
    (folder / history.NAME).write_text(json.dumps(table))
    (read,) = history.load(folder)["repro_print.py"].results
    assert (read.reason, read.stdout) == ("checks_nothing", "1\n")
