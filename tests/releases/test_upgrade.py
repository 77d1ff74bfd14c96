"""`bugbook list --torch`."""

import json

import pytest

from bugbook.cli import main


def listed(capsys, releases):
    assert main(["list", "--json", "--torch", releases]) == 0
    return json.loads(capsys.readouterr().out)


def test_one_release_lists_only_its_bugs_with_their_cures(capsys):
    bugs = {bug["id"]: bug for bug in listed(capsys, "2.13.0+cu130")["bugs"]}
    assert bugs["ldexp_gradient"]["torch"] == {"2.13.0": "seen"}
    assert all(bug["trigger"] and bug["workaround_code"] for bug in bugs.values())
    assert "sort_radix_overflow" not in bugs


def test_a_downgrade_brings_what_the_upgrade_cures(capsys):
    up, down = listed(capsys, "2.6, 2.12"), listed(capsys, "2.12,2.6")
    assert (up["cures"], up["brings"]) == (down["brings"], down["cures"])
    assert "autocast_stale_cache" in up["cures"]
    assert "autocast_stale_weights" not in up["cures"]
    assert "ldexp_gradient" in up["brings"]
    assert list(up["bugs"][0]["torch"]) == ["2.6.0", "2.12.1"]


def test_the_table_marks_what_is_inferred(capsys):
    assert main(["list", "--torch", "1.8.0,2.12.0"]) == 0
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    assert rows["ldexp_gradient"][-1] == "yes"
    assert rows["worker_numpy_seeds"][-2:] == ["yes", "(no)"]


@pytest.mark.parametrize("releases", ["", "2.99", "2.6.7", "new", "2.4..2.6", "2.4,2.5,2.6"])
def test_what_names_no_known_release_is_refused(releases, capsys):
    assert main(["list", "--torch", releases]) == 2
    assert not capsys.readouterr().out
