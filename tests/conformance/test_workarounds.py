"""Over the whole catalog: the lines on each card cure its repro."""

import pytest

from bugbook import drygpu
from bugbook.catalog import discovery, workarounds
from bugbook.catalog.records import Bug
from bugbook.catalog.targets import resolve
from bugbook.core.errors import UsageError
from bugbook.releases import affected, history
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import Reason
from bugbook.verdict.runner import Runner

each_bug = pytest.mark.parametrize("bug", discovery.built_in().all_bugs(), ids=lambda bug: bug.id)


def script_of(bug):
    return resolve(str(bug.folder / workarounds.SCRIPT))


def passed(outcome):
    """On dry GPUs a script that checks values has no verdict, even when its checks pass."""
    return outcome.verdict is Verdict.ABSENT or outcome.reason is Reason.DRY_CHECKS_VALUES


@pytest.fixture(scope="module")
def run():
    with Runner().sharing_import() as run:
        yield run


@pytest.mark.slow
@each_bug
def test_it_passes_on_the_installed_torch(bug, run):
    if (dry_gpus := history.current(script_of(bug)).dry_gpus) and (obstacle := drygpu.obstacle()):
        pytest.skip(obstacle)
    outcome = (Runner(dry_gpus=dry_gpus).run if dry_gpus else run)(script_of(bug))
    assert passed(outcome), f"{outcome.detail}\n{outcome.stderr}"


@each_bug
def test_it_is_recorded_to_pass_on_a_release_that_has_the_bug(bug):
    records = history.load(bug.folder)
    results = [r for name in ("repro.py", *bug.also) for r in records[name].results]
    having = {result.release for result in results if result.verdict is Verdict.REPRODUCED}
    tried = history.current(script_of(bug)).results
    assert [r.release for r in tried if r.symptom] == []
    # Some bugs were only ever in builds that can no longer be installed.
    assert not having or having & {result.release for result in tried if passed(result)}


@each_bug
def test_it_is_a_few_lines_and_an_upgrade_comes_first(bug):
    assert 0 < len(workarounds.lines_of(bug).splitlines()) <= 12
    if affected.of(bug).gone_by:
        assert bug.workaround.startswith("Upgrade to torch ")


def test_a_script_without_its_heading_is_named(tmp_path):
    bug = Bug("mine", "Mine", tmp_path)
    assert workarounds.lines_of(bug) == ""
    (tmp_path / workarounds.SCRIPT).write_bytes(b"# --- The workaround\r\nx = 1\r\n# --- Test\r\n")
    assert workarounds.lines_of(bug) == "x = 1"
    (tmp_path / workarounds.SCRIPT).write_text("x = 1")
    with pytest.raises(UsageError, match="needs a line '# --- The workaround'"):
        workarounds.lines_of(bug)
