"""Real old releases, installed into the user's cache. These need the network: make test-releases"""

import json
import os
import platform
import socket
import subprocess
import sys

import pytest

from bugbook.catalog import discovery
from bugbook.releases import history

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="these releases were built for x86-64 Linux only",
)

# Public reports, by their number in PyTorch's tracker.
SCRIPTS = {
    "crash_111189": (
        "numbers = torch.cat([torch.full((500,), 2**31 - 1), torch.full((40000,), -5)])\n"
        "assert numbers.int().sort().values[0] == -5"
    ),
    "wrong_96037": (
        "out, ones = torch.full((1, 2, 2), float('nan')), torch.ones(1, 2, 2)\n"
        "assert not torch.baddbmm(ones, ones, ones, beta=0, out=out).isnan().any()"
    ),
    "hang_88443": "torch.distributions.VonMises(0.0, 2e-5).sample((8,))",
    "missing_191458": "torch.zeros(1, dtype=torch.uint64)",
}
EXPECTED = {
    "crash_111189": ["absent", "signal", "absent"],
    "wrong_96037": ["assertion", "absent", "absent"],
    "hang_88443": ["timeout", "timeout", "absent"],
    "missing_191458": ["cannot-run", "cannot-run", "absent"],
}
SPEC = "2.0.0,2.1.0,2.3.1"


def command(*arguments):
    return [sys.executable, "-m", "bugbook", *map(str, arguments)]


def matrix(*arguments, env=None):
    printed = subprocess.check_output(command("matrix", *arguments, "--json"), env=env)
    return json.loads(printed)["results"]


@pytest.fixture
def scripts(tmp_path):
    for name, body in SCRIPTS.items():
        (tmp_path / name).write_text(f"import torch\ntorch.set_num_threads(1)\n{body}\n")
    return [tmp_path / name for name in SCRIPTS]


@pytest.mark.parametrize("options", [[], ["--fresh"]], ids=["shared", "fresh"])
def test_known_histories(scripts, options):
    anything = "--match=timeout|SIG|AssertionError"  # a hang counts only where it is named
    results = matrix(*scripts, "--torch", SPEC, "--timeout", "5", anything, *options)
    seen = [result["symptom"] or result["verdict"] for result in results]
    assert seen == [cell for row in EXPECTED.values() for cell in row]
    assert [result["torch"][:5] for result in results[:3]] == SPEC.split(",")


def test_a_filled_cache_works_offline_and_ignores_the_users_packages(scripts, tmp_path):
    matrix(scripts[1], "--torch", "2.1.0")
    (tmp_path / "torch.py").write_text("raise SystemExit('the wrong torch')")
    with socket.socket() as refusing:  # bound, and not listening
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        env = {
            **os.environ,
            "HTTPS_PROXY": proxy,
            "https_proxy": proxy,
            "NO_PROXY": "",
            "no_proxy": "",
        }
        env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        missing, cached = matrix(scripts[1], "--torch", "0.0.1,2.1.0", env=env)
    assert cached["verdict"] == "absent"
    assert missing["verdict"] == "cannot-run"
    assert "cannot install from PyPI" in missing["detail"]


def test_a_release_that_is_on_no_index_says_so(scripts, monkeypatch):
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    (result,) = matrix(scripts[0], "--torch", "0.0.1")
    assert result["verdict"] == "cannot-run"
    assert "no CPU build of 0.0.1" in result["detail"]
    assert "no wheel of 0.0.1" in result["detail"]


def test_patch_releases_are_discovered_on_both_indexes():
    from bugbook.releases.index import published

    assert {"1.0.1", "1.7.1", "2.1.1", "2.1.2", "2.11.0"} <= set(published())


def test_the_histories_on_dry_gpus_still_hold_on_1_7_0():
    histories = {
        bug.id: history.load(bug.folder)["repro.py"] for bug in discovery.built_in().all_bugs()
    }
    results = {name: found.on("1.7.0") for name, found in histories.items() if found}
    recorded = {name: r for name, r in results.items() if r and r.evidence == "dry-gpu"}
    assert "reproduced" in {result.verdict for result in recorded.values()}
    results = matrix(*recorded, "--torch", "1.7.0", "--dry-gpus", "2")
    assert [(r["verdict"], r["evidence"]) for r in results] == [
        (result.verdict, "dry-gpu") for result in recorded.values()
    ]


def test_a_killed_install_and_then_two_at_once(scripts, tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    run = command("matrix", scripts[1], "--torch", "2.1.0", "--json")
    pipes = {"env": env, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(run, **pipes) as killed:
        assert any("downloading" in line for line in killed.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            killed.wait(timeout=1)
        killed.kill()
    with subprocess.Popen(run, **pipes) as first, subprocess.Popen(run, **pipes) as second:
        outputs = [first.communicate(), second.communicate()]
    assert [json.loads(out)["results"][0]["verdict"] for out, _ in outputs] == ["absent"] * 2
    assert sum("downloading" in progress for _, progress in outputs) == 1
    (launcher,) = (tmp_path / "cache").glob("**/environments/2.1.0-*/python")
    activated = "import os, sys; assert os.path.samefile(os.environ['CONDA_PREFIX'], sys.prefix)"
    subprocess.run([launcher, "-c", activated], check=True)
    subprocess.run(command("cache", "clear"), env=env, check=True)
    assert not any(
        path.is_file() and path.stat().st_size for path in (tmp_path / "cache").rglob("*")
    )


def test_the_fixes_pass_their_tests(tmp_path):
    root = discovery.PACKAGE.parents[1]
    options = [
        "-q",
        "--tb=short",
        "--disable-warnings",
        "-oaddopts=",
        "-pno:cacheprovider",
        "-mnot slow",
    ]
    options += [str(root / "tests" / folder) for folder in ("conformance", "bugs")]
    (script := tmp_path / "fixes.py").write_text(
        "import os, subprocess, sys, torch\n"
        f"os.environ['PYTHONPATH'] += os.pathsep + {str(root / 'src')!r}\n"
        f"assert not subprocess.call([sys.executable, '-m', 'pytest', *{options!r}])"
    )
    needs = ("pytest", "hypothesis", "expecttest", "msgspec", "packaging", "platformdirs", "psutil")
    added = [f"--with={package}" for package in needs]
    results = matrix(script, "--torch", "2.4.1,2.9.1,2.16.0", "--timeout", "1500", *added)
    failed = [r["torch"] + r["detail"] + r["stdout"] for r in results if r["verdict"] != "absent"]
    assert (len(results), failed) == (3, [])
