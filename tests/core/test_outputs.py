"""What a command may replace in its output folder."""

import os

import pytest

from bugbook.core import outputs
from bugbook.core.errors import UsageError
from bugbook.core.outputs import OutputFolder
from bugbook.hunt.findings import saving
from bugbook.hunt.findings.faults import stored_hunt


def test_a_file_that_appears_during_the_work_is_not_overwritten(tmp_path):
    folder = OutputFolder(tmp_path, "toy", lambda path: [])
    folder.check(["a", "b"])
    (tmp_path / "b").write_text("mine")
    with pytest.raises(UsageError, match="b is not bugbook's"):
        folder.write({"a": "new", "b": "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "mine"}


def test_an_interrupted_write_disowns_nothing(tmp_path, monkeypatch):
    def interrupt(path, content):
        raise KeyboardInterrupt

    folder = OutputFolder(tmp_path, "toy", lambda path: [])
    folder.write({"a": "first"})
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_whole", interrupt)
        with pytest.raises(KeyboardInterrupt):
            folder.write({"a": "second"})
    folder.write({"b": "other"})
    folder.write({"a": "third"})
    assert (tmp_path / "a").read_text() == "third"


def test_without_a_list_a_file_newer_than_the_index_counts_as_edited(tmp_path):
    for name, time in {"index": 1000, "same": 999, "later": 5000}.items():
        (tmp_path / name).write_text("old")
        os.utime(tmp_path / name, (time, time))
    folder = OutputFolder(tmp_path, "toy", lambda path: ["index", "same", "later"])
    folder.write({"index": "new", "same": "new"}, remove_others=True)
    with pytest.raises(UsageError, match="later has been edited"):
        folder.check(["later"])
    assert (tmp_path / "same").read_text() == "new"


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("pattern", ["findings.md", "repros/*.py"])
def test_a_hunt_is_refused_where_it_could_overwrite_an_edit(tmp_path, listed, pattern):
    findings = stored_hunt()
    detectors = {finding.detector for finding in findings}
    saving.save(findings, tmp_path)
    if not listed:
        (tmp_path / ".bugbook-hunt.json").unlink()
    saving.check(tmp_path, detectors)
    (edited := min(tmp_path.glob(pattern))).write_text("mine")
    with pytest.raises(UsageError, match="Move or delete it"):
        saving.check(tmp_path, detectors)
    with pytest.raises(UsageError, match="Move or delete it"):
        saving.save(findings, tmp_path)
    assert edited.read_text() == "mine"
