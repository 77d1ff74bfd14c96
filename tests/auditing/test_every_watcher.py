"""Over the whole catalog: a watcher fires where its repro fails, and not on either cure."""

import pytest

import bugbook
from bugbook import drygpu
from bugbook.auditing import watchers
from bugbook.catalog import discovery, workarounds
from bugbook.catalog.targets import resolve
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.runner import Runner

pytestmark = pytest.mark.slow
WATCHED = [bug for bug in discovery.built_in().all_bugs() if (bug.folder / watchers.FILE).exists()]
# These repros cost too little to be a hit. Their watchers' own tests have larger cases.
TOO_SMALL = {"saved_view_storage": "it wastes 4 MiB"}
# These repros use `@` or a method, which the fix does not replace. Their own tests call it.
BEYOND_THE_FIX = {"matmul_broadcast_memory", "matmul_size_one_dim"}


def audited(bug, repro, run):
    """The outcome, and whether the bug's watcher fired."""
    if bug.gpus and (obstacle := drygpu.obstacle()):
        pytest.skip(obstacle)
    with bugbook.audit() as audit:
        outcome = run(repro)
    failures = [why for reasons in audit.not_watched.values() for why in reasons]
    assert [why for why in failures if "watcher failed" in why] == []
    return outcome, [hit.seen for hit in audit.hits if hit.bug == bug.id]


@pytest.mark.parametrize("bug", WATCHED, ids=lambda bug: bug.id)
def test_it_fires_on_the_repro_and_is_silent_on_the_cures(bug):
    repro = resolve(str(bug.repro))
    run = Runner(dry_gpus=bug.gpus).run
    outcome, hits = audited(bug, repro, run)
    assert outcome.verdict in (Verdict.REPRODUCED, Verdict.ABSENT), outcome.detail
    assert bool(hits) == (outcome.verdict is Verdict.REPRODUCED and bug.id not in TOO_SMALL)

    cures = [resolve(str(bug.folder / workarounds.SCRIPT))]
    if bug.replaces and bug.id not in BEYOND_THE_FIX:
        cures.append(repro.with_fix("fix"))
    for cure in cures:
        outcome, hits = audited(bug, cure, run)
        assert (outcome.symptom, hits) == (None, [])
        assert outcome.torch, outcome.detail
