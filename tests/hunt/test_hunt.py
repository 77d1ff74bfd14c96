"""The sweep: its command, its survival of crashes, resuming, and the rule for real GPUs."""

import dataclasses
import importlib.util
import json
import os
import time

import pytest
import torch

from bugbook import drygpu
from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.hunt import detectors
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.findings.results import load_findings
from bugbook.hunt.subjects import Subject, samples
from bugbook.hunt.subjects.false_alarms import FALSE_ALARMS
from bugbook.hunt.sweep import plan, probing, sweeping
from bugbook.hunt.sweep.handover import as_operator
from bugbook.hunt.sweep.journal import Journal
from bugbook.hunt.sweep.recovery import probe_in_forks
from bugbook.hunt.sweep.sweeping import sweep

pytestmark = pytest.mark.slow

X = torch.arange(6).view(2, 3)

needs_opinfo = pytest.mark.skipif(
    importlib.util.find_spec("expecttest") is None, reason="OpInfo needs expecttest"
)


@needs_opinfo
def test_the_command_reports_coverage_and_keeps_stdout_for_json(tmp_path, capsys):
    ops = ["sum", "diag_embed", "empty_like", "max", "nn.functional.dropout"]
    assert main(["hunt", *(f"--op={op}" for op in ops), "--json", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert "Probing" in printed.err
    assert (result["format"], result["findings"], result["torch"]) == (1, [], torch.__version__)
    assert {"compile", "large-index"} == detectors.DETECTORS.keys() - result["coverage"].keys()
    dims, unwritten, devices = map(
        result["coverage"].get, ("negative-dim", "unwritten-output", "wrong-device")
    )
    assert (dims["exercised"], dims["cases"]["failed"]) == (3, 0)
    assert unwritten["why_excluded"] == {FALSE_ALARMS[0].reason: ["empty_like"]}
    assert (devices["exercised"], devices["could_not_run"]) == (0, devices["applied"])
    assert "--dry-gpus 2" in next(iter(devices["why_could_not_run"]))
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["findings.json", "findings.md"]
    assert load_findings(tmp_path / "findings.json").to_json() == printed.out


@needs_opinfo
def test_memory_that_is_uninitialised_by_design_is_no_finding():
    names = ("empty", "empty_like", "empty_strided", "new_empty", "resize_", "resize_as_")
    job = plan.Job(plan.tasks_for(plan.choose_detectors(None), "cpu", 0), names)
    found = sweeping.hunt(job, workers=1)
    assert (found, found.unconfirmed) == ([], [])
    assert found.coverage["mutation"].exercised


@needs_opinfo
def test_modules_and_optimizers_are_swept_and_their_faults_found_with_no_hint():
    """Both faults are in every release that bugbook supports."""
    tasks = plan.tasks_for(["strides", "low-precision"], "cpu", 0)
    report = sweeping.hunt(plan.Job(tasks, ("nn.GroupNorm", "optim.SGD")), workers=1)
    found = {(finding.op, finding.detector): finding.detail for finding in report}
    assert set(found) == {("optim.SGD", "strides"), ("nn.GroupNorm", "low-precision")}
    assert "fused=True" in found["optim.SGD", "strides"]
    assert "channels_last" in found["nn.GroupNorm", "low-precision"]
    assert report.coverage["strides"].exercised == 4  # the optimizer has three implementations


def test_the_first_samples_have_the_most_dims_and_each_option():
    def call(*shape, **options):
        return Call(torch.sum, (torch.ones(shape),), options, "f")

    empty, scalar, vector, images = call(0, 2, 2, 2), call(), call(3), call(2, 2, 2, 2)
    kept, waived = call(5, keepdim=True), call(2, unsafe=True)
    given = [empty, scalar, waived, call(4), vector, call(3, 3, 3, 3), kept, images]
    assert samples.choose(given, 10)[:3] == [images, kept, scalar]
    assert waived not in samples.choose(given, 10)


@needs_opinfo
def test_an_unknown_operator_is_refused_with_a_hint():
    with pytest.raises(UsageError, match=r"Did you mean 'nn\.functional\.multi_margin_loss'"):
        sweep("unwritten-output", ["multi_margin_loss"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--detector", "cpu_scalar"], "Did you mean 'cpu-scalar'"),
        (["--device", "gpu"], "cpu, cuda or cuda:N"),
        (["--dry-gpus", "99"], "from 1 to 16"),
        (["--device", "cuda", "--scheduler", "127.0.0.1:1"], "from one process"),
        (["--out", __file__], "not a folder"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message, capsys):
    assert main(["hunt", *arguments]) == 2
    assert message in capsys.readouterr().err


def statuses(function, **settings):
    """How the negative-dim cases of `function` end, beside a second operator that is fine."""
    job = plan.Job(plan.tasks_for(["negative-dim"], "cpu", 0), **settings)
    subjects = [
        Subject(name, name, lambda f=f: [Call(f, (X,), {"dims": (0, 1)}, "f")])
        for name, f in (("planted", function), ("fine", torch.flip))
    ]
    planted, fine = probe_in_forks(subjects, job)
    assert fine.statuses == {"held": 3}
    return planted.statuses, [suspect.finding.cause for suspect in planted.suspects.values()]


def misbehaves(action):
    def flip(x, dims):
        if dims == (-2, 1) and not x.is_meta:
            action()
        return x.flip(dims)

    return flip


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (os.abort, "SIGABRT"),
        (lambda: os._exit(0), "exit status N"),
        (lambda: time.sleep(60), "does not end in N s"),
    ],
)
def test_a_crash_or_a_hang_costs_its_own_case_alone(action, cause):
    counts, causes = statuses(misbehaves(action), seconds=3)
    assert (counts["held"], counts["failed"], causes) == (2, 1, [cause])


def test_a_crash_between_cases_is_put_down_to_the_last_and_the_rest_still_run(monkeypatch):
    damaged, run = [], probing.probe

    def probe(*arguments):
        for message in run(*arguments):
            yield message
            if damaged:
                os.abort()

    monkeypatch.setattr("bugbook.hunt.sweep.recovery.probe", probe)
    counts, causes = statuses(misbehaves(lambda: damaged.append(True)))
    assert (counts["held"], counts["failed"], causes) == (3, 1, ["SIGABRT"])


def test_a_case_that_eats_memory_could_not_run():
    eat = misbehaves(lambda: (bytearray(b"x") * 2**28, time.sleep(60)))
    counts, causes = statuses(eat, memory_bytes=2**27)
    assert (counts["held"], counts["could-not-run"], causes) == (2, 1, [])


def test_memory_that_a_large_case_has_not_given_back_stops_nothing():
    kept = []

    def calls():  # between cases, as when the last one's tensors are still being freed
        kept.append(bytearray(b"x") * 2**28)
        time.sleep(0.3)
        return [Call(torch.neg, (torch.tensor(1.0),), {}, "f")]

    job = plan.Job(plan.tasks_for(["large-index"], "cpu", 0), memory_bytes=2**27)
    (result,) = probe_in_forks([Subject("f", "f", calls)], job)
    assert list(result.statuses) == ["does-not-apply"]


@pytest.mark.parametrize(("longest", "kind"), [(3, "invalid"), (1000, "valid")])
def test_a_large_input_is_invalid_if_a_small_one_crashes_too(monkeypatch, longest, kind):
    def scale(x, weight):
        return os.abort() if len(x) > longest else x * weight

    monkeypatch.setattr("bugbook.hunt.detectors.large_index.LIMIT", 2**17)
    subject = Subject("f", "f", lambda: [Call(scale, (X, X[0]), {}, "f")])
    (result,) = probe_in_forks([subject], plan.Job(plan.tasks_for(["large-index"], "cpu", 0)))
    assert [s.finding.kind for s in result.suspects.values()] == [f"crash-on-{kind}-input"]


def fails_only_in_the_worker(x, dim):
    import sys

    return x.cumsum(dim) + (dim < 0 and "bugbook.hunt.sweep.recovery" in sys.modules)


def test_an_interrupted_hunt_resumes_and_an_unconfirmed_failure_is_not_a_finding(
    tmp_path, monkeypatch
):
    operators = tuple(
        as_operator(Call(function, (X,), {"dim": 0}, name), name)
        for name, function in (("first", torch.sum), ("second", fails_only_in_the_worker))
    )
    job = plan.Job(plan.tasks_for(["negative-dim"], "cpu", 0), operators=operators)
    add, added = Journal.add, []

    def add_then_interrupt(journal, entry):
        add(journal, entry)
        added.append(getattr(entry, "op", None))
        if len(added) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add", add_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        sweeping.hunt(job, workers=1, folder=tmp_path)
    (journal,) = tmp_path.iterdir()
    journal.write_bytes(journal.read_bytes() + b'\n{"op": "sec')  # as a kill might leave it
    assert Journal.of(dataclasses.replace(job, seconds=1), tmp_path).results == {}

    report = sweeping.hunt(job, workers=1, folder=tmp_path)
    assert added == ["first", "second", None]
    assert (report, [finding.op for finding in report.unconfirmed]) == ([], ["second"])
    assert report.coverage["negative-dim"].exercised == 2
    assert list(tmp_path.iterdir()) == []


def logged(x, log, name):
    import os

    if not x.is_cuda and x.size(0) == 0:
        raise ValueError("no rows")
    if x.is_cuda:
        with open(log, "a") as file:  # noqa: PTH123
            print(os.getpid(), name, *x.shape, file=file)
        if name == "faults" and x.size(1) == 0:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return x.clone()


@pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle()))
def test_a_real_gpu_gets_screened_inputs_from_one_process_until_the_first_fault(tmp_path):
    """The hunt believes that cuda:0 is real. It is a dry GPU, and the fault is simulated."""
    log = tmp_path / "log"
    job = plan.Job(
        plan.tasks_for(["unwritten-output"], "cuda:0", 0),
        operators=tuple(
            as_operator(Call(logged, (X, str(log), name), {}, name), name)
            for name in ("before", "faults", "after")
        ),
        env=tuple(drygpu.environment(1).items()),
    )
    report = sweeping.hunt(job, workers=4, folder=tmp_path)
    calls = [line.split() for line in log.read_text().splitlines()]
    assert len({pid for pid, *_ in calls}) == 1
    assert "0" not in {rows for _, _, rows, _ in calls}
    assert [call[1:] for call in calls].index(["faults", "2", "0"]) == len(calls) - 1
    assert report.stopped.startswith("faults: RuntimeError: CUDA error: an illegal memory")
    assert (report, [finding.op for finding in report.unconfirmed]) == ([], ["faults"])
    assert set(Journal.of(job, tmp_path).results) == {"before", "faults"}
