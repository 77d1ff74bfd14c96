"""`bugbook audit` and `bugbook.audit()`, with a workbook whose one watcher is a toy."""

import json
import signal
import subprocess
import sys
import threading

import pytest
import torch

import bugbook
from bugbook.auditing import watchers
from bugbook.auditing.results import Audit
from bugbook.cli import main

WATCHER = """
import torch

def install(watch):
    @watch.operator(torch.ops.aten.cumprod.default)
    def cumprod(result, x, *args, **kwargs):
        if len(x) == 13:
            raise ValueError("unlucky")
        if len(x) == 7:
            watch.suspect(lambda: None if sum(range(10**7)) else "")
        if len(x) == 3:
            watch.suspect(lambda: f"it reached {x.cumprod(0).max():g}")
"""
HIT = "torch.full((3,), 2.0).cumprod(0)"


@pytest.fixture(autouse=True)
def _workbook(tmp_path, monkeypatch):
    (folder := tmp_path / "bugs/toy").mkdir(parents=True)
    (tmp_path / "bugbook.toml").write_text('format = 1\ntitle = "Mine"')
    (folder / "bug.toml").write_text('format = 2\nid = "toy"\ntitle = "Toy"\nworkaround = "Stop."')
    (folder / "watch.py").write_text(WATCHER)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit(tmp_path):
    def audit(source, *options):
        (tmp_path / "train.py").write_text(source)
        status = main(["audit", "--json=out/a.json", *options, "--", sys.executable, "train.py"])
        return status, json.loads((tmp_path / "out/a.json").read_text())

    return audit


def test_a_block_is_watched_in_every_thread_and_only_until_it_ends():
    def work(length):
        torch.full((length,), 2.0).cumprod(0)

    with bugbook.audit() as result:
        for length in [2] * 36 + [3] * 500:
            work(length)
        thread = threading.Thread(target=work, args=(3,))
        thread.start()
        thread.join()
    work(3)
    (hit,) = result.hits
    assert (hit.file, hit.line) == (__file__, work.__code__.co_firstlineno + 1)
    assert (hit.bug, hit.seen, hit.calls, hit.workaround) == ("toy", "it reached 8", 501, "Stop.")
    with bugbook.audit(ignore="toy") as again:
        work(3)
    assert (again.hits, again.ignored[0].calls) == ([], 1)


def test_a_watchers_error_is_reported_and_never_raised():
    with bugbook.audit() as result:
        assert torch.ones(13).cumprod(0).tolist() == [1] * 13
    assert result.not_watched["toy"] == ["its watcher failed with ValueError: unlucky"]


def test_costly_confirmations_are_rationed_and_that_is_said():
    with bugbook.audit() as result:
        for _ in range(1000):  # all of them would take minutes
            torch.ones(7).cumprod(0)
    assert "only some calls were examined for toy" in repr(result)


def test_only_a_later_release_is_offered_as_the_fix():
    def fixed_in(version, bug="ldexp_gradient"):
        result = Audit(watchers.bugs())
        result.add({"kind": "began", "torch": version})
        place = {"file": "a.py", "line": 1, "user_file": None, "user_line": None}
        result.add({"kind": "hit", "bug": bug, "seen": "x", "calls": 1, **place})
        return result.hits[0].fixed_in

    assert (fixed_in("2.13.0+cpu"), fixed_in("2.14.0+cpu")) == ("2.14.0", None)
    assert fixed_in("2.4.1", "autocast_stale_weights") is None


def test_a_bug_without_a_watcher_is_named_only_where_the_release_may_have_it():
    bug = watchers.bugs()["ldexp_gradient"]
    versions = ["2.10.0", "2.13.0+cpu", "2.14.1+cu130", "9.0.0a0+git1234"]
    assert [watchers.is_ruled_out(bug, [one]) for one in versions] == [True, False, True, True]
    assert not watchers.is_ruled_out(watchers.bugs()["toy"], ["2.14.1"])


@pytest.mark.slow
def test_workers_and_child_processes_count_toward_one_hit(audit, capfd):
    status, result = audit(f"""import multiprocessing, subprocess, sys, torch
def work(*_):
    return {HIT}
if __name__ == "__main__":
    work()
    list(torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=work))
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    print("done")
""")
    assert status == 3
    assert [(hit["line"], hit["calls"]) for hit in result["hits"]] == [(3, 4)]
    printed = capfd.readouterr()
    assert printed.out == "done\n"
    assert printed.err.count("bugbook: train.py:3: toy: it reached 8") == 1  # while it ran


@pytest.mark.slow
def test_a_hit_survives_a_kill_whose_status_is_kept(audit):
    status, result = audit(f"import os, torch\n{HIT}\nos.kill(os.getpid(), 9)")
    assert (status, len(result["hits"])) == (128 + signal.SIGKILL, 1)


@pytest.mark.slow
def test_an_ignored_hit_passes_the_gate(audit):
    status, result = audit(f"import torch\n{HIT}", "--ignore", "toy")
    assert (status, result["hits"], len(result["ignored"])) == (0, [], 1)


@pytest.mark.slow
def test_a_block_inside_an_audited_command_keeps_its_own_hits(audit, capfd):
    status, result = audit(f"""import bugbook, torch
with bugbook.audit() as outer:
    with bugbook.audit() as inner:
        {HIT}
    {HIT}
{HIT}
print([hit.line for hit in inner.hits + outer.hits])
""")
    assert (status, [hit["line"] for hit in result["hits"]]) == (3, [6])
    assert capfd.readouterr().out == "[4, 5]\n"


@pytest.mark.slow
def test_ctrl_c_still_gives_the_hits(tmp_path):
    source = f"import os, time, torch\n{HIT}\nos.killpg(0, 2)\ntime.sleep(99)"
    (tmp_path / "train.py").write_text(source)
    command = [sys.executable, "-m", "bugbook", "audit", "--", sys.executable, "train.py"]
    ended = subprocess.run(command, start_new_session=True, capture_output=True, text=True)
    assert ended.returncode == 130
    assert f"Toy [toy]\n  train.py:2: {HIT}\n    Once, it reached 8." in ended.stderr


def test_a_command_that_never_imports_torch_does_not_pass(audit):
    assert audit("print(1)")[0] == 1


def test_the_programs_own_sitecustomize_still_runs(audit, tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    audit("")
    assert capfd.readouterr().out == "mine\n"


@pytest.mark.parametrize(
    "arguments", [[], ["--", "train.py"], ["--ignore=tyo", "--", "true"], ["--json=.", "true"]]
)
def test_bad_usage_is_refused_before_the_command_runs(arguments):
    assert main(["audit", *arguments]) == 2


TRAINING = """
import hashlib, torch
from torch import nn

torch.manual_seed(0)
graphs = []
def backend(graph, inputs):
    graphs.append(graph.code)
    return graph

model = nn.Sequential(
    nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GroupNorm(2, 8), nn.Dropout(),
    nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
)
def loss_of(x):
    y = model(x)
    torch._dynamo.graph_break()
    return y.mean() + torch.cdist(y.flatten(0, 1), y[0]).mean() + y[:3, 0].cumprod(0).sum()

optimizer = torch.optim.AdamW(model.parameters())
def step(x, loss_of):
    loss_of(x).backward()
    optimizer.step()

for x in torch.utils.data.DataLoader(torch.randn(8, 4, 10), batch_size=4, shuffle=True):
    step(x, loss_of)
    torch.compile(step, backend=backend)(x, loss_of)
with torch.no_grad():
    results = [model.eval()(x), torch.jit.script(model)(x), *model.parameters()]
data = b"".join(t.detach().numpy().tobytes() for t in (*results, torch.get_rng_state()))
print(hashlib.sha256(data).hexdigest(), *graphs)
"""


@pytest.mark.slow
def test_watching_changes_no_result_random_state_or_graph(audit, capfd):
    status, result = audit(TRAINING)
    watched = capfd.readouterr().out
    assert (status, {hit["bug"] for hit in result["hits"]}) == (3, {"toy"})
    assert "watcher failed" not in str(result["not_watched"])
    assert "def forward" in watched
    assert watched == subprocess.check_output([sys.executable, "train.py"], text=True)
