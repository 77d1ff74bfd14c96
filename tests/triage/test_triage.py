# ruff: noqa: E501 (golden outputs)

import json
import re
from pathlib import Path

import pytest
from expecttest import assert_expected_inline
from toy_torch import make_python

from bugbook import drygpu
from bugbook.cli import main
from bugbook.core.host import MIB
from bugbook.releases.job import Build
from bugbook.releases.result import Result
from bugbook.triage import costs
from bugbook.verdict.outcome import Evidence, Usage, Verdict

pytestmark = pytest.mark.slow

TOY = """
def ones(n, device="cpu"):
    if device != "cpu":
        raise RuntimeError(f"PyTorch is not linked with support for {device} devices")
    return n

def compile(model=None, backend="inductor", disable=False):
    stage = 0 if disable else ["eager", "aot_eager", "inductor"].index(backend) + 1
    return lambda: model(stage)
"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.fixture
def toy(tmp_path, monkeypatch):
    make_python(tmp_path / "toy", "9.0.0", TOY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "toy" / "site"))


@pytest.fixture
def releases(tmp_path, monkeypatch, toy):
    builds = {v: Build(python=str(make_python(tmp_path / v, v))) for v in ("2.0.0", "2.1.0")}
    monkeypatch.setattr(
        "bugbook.triage.investigation.builds_for",
        lambda spec: [builds[name] for name in spec.split(",")] if spec else [Build()],
    )


@pytest.fixture
def triage(capsys):
    def triage(*options, **reports):
        for name, text in reports.items():
            Path("in", f"{name}.md").write_text(text)
        assert main(["triage", "in", "--trust", *options]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in options else printed

    return triage


def verdicts(table):
    return [(Path(r["target"]).stem, r["verdict"], r["reason"]) for r in table["results"]]


def test_a_folder_with_bad_files_in_it(toy, triage):
    Path("in/a.txt").write_bytes(b"\xff\xfe")
    Path("in/picture.png").write_bytes(b"\xff")
    table = triage(
        "--json",
        b="It just breaks.",
        c="print(torch.ones(2))",
        d="print(torch.ones(2))  # prints 2, which is wrong",
        e="import torch, nowhere",
        f="assert torch.ones(2, device='mps') == 2",
        g="torch.init_process_group(init_method='tcp://node7.invalid:1', rank=0)",
        h="import torch\nif torch.a: pass\n" + "elif torch.a: pass\n" * 400,
    )
    assert verdicts(table) == [
        ("a", "cannot-run", "unreadable"),
        ("b", "cannot-run", "unreadable"),
        ("c", "cannot-run", "checks_nothing"),
        ("d", "reproduced", None),
        ("e", "cannot-run", "missing_module"),
        ("f", "cannot-run", "no_device"),
        ("g", "cannot-run", "other_machine"),
        ("h", "cannot-run", "unreadable"),
    ]
    summaries = {Path(summary["target"]).stem: summary for summary in table["summaries"]}
    assert summaries["c"]["outputs"][0]["stdout"] == "2\n"
    assert (summaries["b"]["claim"], summaries["d"]["claim"]["kind"]) == (None, "output")
    assert summaries["f"]["trials"]["cpu"]["verdict"] == "absent"


def test_json_has_the_keys_of_the_matrix(toy, triage, capsys):
    ours = triage("--json", a="import torch\nassert torch.ones(0)")
    main(["matrix", "in/a.md", "--json"])
    theirs = json.loads(capsys.readouterr().out)
    assert ours["results"] == theirs["results"]
    assert ours["summaries"][0].keys() >= theirs["summaries"][0].keys()


def test_the_table_the_advice_and_the_comments(toy, triage):
    printed = triage(
        markup="import torch\nassert 0, '\\x1b[2J `@someone` <b>'",
        module="import torch, nowhere",
        mps="assert torch.ones(2, device='mps') == 2",
        other="```python\ntorch.ones(2) / 0\n```\n```\nRuntimeError: bad size\n```",
        output="```python\nprint('total', torch.ones(2))\n```\n```\ntotal 3\n```",
        prose="It just breaks.",
    )
    assert_expected_inline(
        printed,
        """\
REPORT        TORCH  VERDICT     EVIDENCE  DETAIL
in/markup.md  9.0.0  reproduced  real      AssertionError: `@someone` <b>
in/module.md  9.0.0  cannot-run  real      a module is missing (ModuleNotFoundError: No module named 'nowhere')
in/mps.md     9.0.0  cannot-run  real      this build of torch lacks the device (RuntimeError: PyTorch is not linked with support for mps de...
in/other.md   9.0.0  different   real      ZeroDivisionError: division by zero
in/output.md  9.0.0  cannot-run  real      it did not print the quoted output, and checked nothing
in/prose.md   -      cannot-run  -         in/prose.md has no Python code in it.

==> in/markup.md <==
(The script came with no text, so its checks count, or else any error or crash.)
This reproduces on torch 9.0.0 (evidence: real): the script failed an assertion (`` AssertionError: `@someone` <b> ``).

==> in/module.md <==
(The script came with no text, so its checks count, or else any error or crash.)
(If nowhere is a published package, triage and matrix add it: --with nowhere.)
There is no verdict on torch 9.0.0 (evidence: real): a module is missing (`ModuleNotFoundError: No module named 'nowhere'`).

==> in/mps.md <==
(The script came with no text, so its checks count, or else any error or crash.)
There is no verdict on torch 9.0.0 (evidence: real): this build of torch lacks the device (`RuntimeError: PyTorch is not linked with support for mps devices`).

With the CPU in the device's place, which is another test, its checks pass.

==> in/other.md <==
(It is held to `RuntimeError: bad size`, from the block at line 4.)
This fails in another way on torch 9.0.0 (evidence: real): the script raised an error, but not as the bug does (`ZeroDivisionError: division by zero`).

The report has `RuntimeError: bad size`.

==> in/output.md <==
(It is held to the output in the block at line 4.)
(If it shows the bug, add an assert that holds where torch is right, or say how it fails: triage and new take --expect crash|hang|leak|slow|REGEX, and matrix takes --match REGEX.)
There is no verdict on torch 9.0.0 (evidence: real): it did not print the quoted output, and checked nothing.

```text
Reported  |  Here
total 3   |  total 2
```

==> in/prose.md <==
No script could be run: `in/prose.md has no Python code in it.`
""",
    )


def test_expect_settles_what_the_text_does_not(toy, triage):
    text = "```python\nprint('total', torch.ones(2))\n```\n```\ntotal 3\n```"
    table = triage("--json", "--expect", "total [^4]", a=text)
    assert verdicts(table) == [("a", "reproduced", None)]


def test_a_clean_end_is_a_pass_once_another_release_has_shown_the_bug(releases, triage):
    text = "import torch\nprint(1 / (torch.__version__ > '2.1'))"
    assert verdicts(triage("--torch", "2.1.0", "--json", a=text))[0][2] == "checks_nothing"
    both = verdicts(triage("--torch", "2.0.0,2.1.0", "--json"))
    assert [verdict for _, verdict, _ in both] == ["reproduced", "absent"]


def test_the_first_stage_to_fail(toy, triage):
    code = "import torch\nassert torch.compile(lambda stage: stage < {})()"
    table = triage("--json", **{f"s{stage}": code.format(stage) for stage in range(4)})
    endings = [summary["text"].splitlines()[-1] for summary in table["summaries"]]
    assert_expected_inline(
        "\n".join(endings),
        """\
It does the same without `torch.compile`.
It fails with `backend='eager'` and passes without `torch.compile`, so the first stage to fail is Dynamo.
It passes with `backend='eager'`, so the first stage to fail is `aot_eager`.
It passes with `backend='aot_eager'`, so the first stage to fail is Inductor.""",
    )


def test_memory_that_grows_is_told_from_memory_that_does_not(toy, triage):
    loop = "import torch\nkept = []\nfor step in range(12):\n    "
    table = triage(
        "--json",
        "--expect=leak",
        grows=f"{loop}kept.append(b'x' * 2**21)",
        none="import torch\ntorch.ones(1)",
        settles=f"{loop}kept[:] = [b'x' * 2**21 for _ in range(min(step, 1))]",
    )
    assert verdicts(table) == [
        ("grows", "reproduced", "grows"),
        ("none", "cannot-run", "no_steps"),
        ("settles", "absent", "costs"),
    ]
    assert re.search(r"by 2(\.\d+)? MiB", table["results"][0]["detail"])


def test_the_reported_release_is_added(releases, triage):
    text = "# PyTorch version: 2.1.0\nimport torch\nassert torch.release != '2.1.0'"
    table = triage("--torch", "reported", "--json", a=text, b="assert torch.ones(1)")
    assert [(r["torch"], r["verdict"]) for r in table["results"]] == [
        ("2.1.0", "reproduced"),
        ("9.0.0", "absent"),
        ("9.0.0", "absent"),
    ]
    assert_expected_inline(
        table["summaries"][0]["text"],
        """\
This reproduces on torch 2.1.0 (evidence: real): the script failed an assertion (`AssertionError`).

This does not reproduce on torch 9.0.0 (evidence: real): its checks pass.

Already in 2.1.0, the oldest release with a verdict; fixed after 2.1.0, by 9.0.0 (releases between them were not run).""",
    )


def test_a_claim_of_speed_is_measured_on_each_release(releases, triage):
    text = "import torch\nprint(3 if torch.__version__ > '2.1' else 1, 'ms')"
    table = triage("--torch", "2.0.0,2.1.0", "--expect", "slow", "--json", a=text)
    assert [(r["verdict"], r["runs"]) for r in table["results"]] == [
        ("absent", 5),
        ("reproduced", 5),
    ]
    time, memory = table["summaries"][0]["ratios"]
    assert (time["baseline"], time["low"], time["high"], memory["median"]) == ("2.0.0", 3, 3, 1)
    assert_expected_inline(
        table["summaries"][0]["text"],
        """\
This does not reproduce on torch 2.0.0 (evidence: real): it is the baseline.

This reproduces on torch 2.1.0 (evidence: real): the time that it prints is 3.00 times that on 2.0.0 (3.00 to 3.00 over 5 rounds).

On 2.1.0, peak memory (from a floor of 64 MiB) is 1.00 times that on 2.0.0 (1.00 to 1.00 over 5 rounds). Broke after 2.0.0, by 2.1.0 (releases between them were not run).""",
    )


def rounds(version, *costs):
    usages = (Usage(0, 0, cost, int(cost * 100 * MIB)) for cost in costs)
    return [Result(Verdict.ABSENT, Evidence.REAL, torch=version, usage=usage) for usage in usages]


@pytest.mark.parametrize("of_memory", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "reported", "expected"),
    [
        ((1, 1), (2, 3), "", ["absent", "reproduced"]),
        ((1, 1), (1, 3), "", ["cannot-run", "cannot-run"]),
        ((1, 1), (1, 1.1), "", ["absent", "absent"]),
        ((2, 3), (1, 1), "2.0.0", ["reproduced", "absent"]),
        ((2, 2), (2, 2), "2.0.0", ["cannot-run", "cannot-run"]),
    ],
)
def test_only_a_ratio_beyond_the_noise_is_a_verdict(old, new, reported, expected, of_memory):
    runs = [rounds("2.0.0", *old), rounds("2.1.0", *new)]
    results, _ = costs.compare(runs, of_memory=of_memory, reported=reported)
    assert [result.verdict for result in results] == expected


@pytest.mark.parametrize(
    ("name", "words"), [("missing", "no file or folder"), ("in", "no reports")]
)
def test_bad_usage(name, words, capsys):
    assert main(["triage", "--trust", name]) == 2
    assert words in capsys.readouterr().err


def test_real_ranks_meet_on_this_machine(triage):
    code = "dist.init_process_group('gloo')\nx = torch.ones(1)\ndist.all_reduce(x)\nassert x == 2"
    assert verdicts(triage("--json", a=f"{code}\ndist.destroy_process_group()")) == [
        ("a", "absent", None)
    ]


@pytest.mark.skipif(bool(drygpu.obstacle()), reason="needs dry GPUs")
def test_a_cuda_script_goes_to_dry_gpus_whose_values_clear_nothing(triage, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (result,) = triage("--json", a="print(torch.ones(2).cuda().sum())  # tensor(1.)")["results"]
    assert (result["evidence"], result["reason"]) == ("dry-gpu", "output_unclear")


@pytest.mark.skipif(bool(drygpu.obstacle()), reason="needs dry GPUs")
def test_a_script_that_would_use_a_gpu_gets_dry_ones(triage, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "if torch.cuda.is_available():\n    torch.ones(2) + torch.ones(2).cuda()"
    (result,) = triage("--json", a=code)["results"]
    assert (result["evidence"], result["verdict"]) == ("dry-gpu", "reproduced")
