import json
from pathlib import Path

import pytest
from toy_torch import make_python

from bugbook import drygpu
from bugbook.cli import main
from bugbook.core.host import MIB
from bugbook.releases.job import Build
from bugbook.releases.result import Result
from bugbook.verdict.outcome import Evidence, Usage, Verdict

for needed in ("markdown_it", "pyflakes"):
    pytest.importorskip(needed, reason=f"`bugbook triage` needs {needed}")

from bugbook.triage import costs  # noqa: E402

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
    assert "--with nowhere" in summaries["e"]["advice"][0]
    assert summaries["f"]["trials"]["cpu"]["verdict"] == "absent"


def test_json_has_the_keys_of_the_matrix(toy, triage, capsys):
    ours = triage("--json", a="import torch\nassert torch.ones(0)")
    main(["matrix", "in/a.md", "--json"])
    theirs = json.loads(capsys.readouterr().out)
    assert ours["results"] == theirs["results"]
    assert ours["summaries"][0].keys() >= theirs["summaries"][0].keys()


def test_the_table_and_the_comment_keep_a_report_as_text(toy, triage):
    printed = triage(
        a="import torch\nassert 0, '\\x1b[2J `@someone` <b>'", b="print(torch.ones(1))"
    )
    assert "\x1b" not in printed
    assert "failed an assertion (`` AssertionError: `@someone` <b> ``)" in printed
    assert "checked nothing" in printed.split("\n")[2]
    assert "absent" not in printed


COMMENT = """\
There is no verdict on torch 9.0.0 (evidence: real): it did not print the quoted output, and checked nothing.

```text
Reported  |  Here
total 3   |  total 2
```"""  # noqa: E501


def test_without_a_verdict_it_shows_both_outputs_and_the_flag_that_settles_it(toy, triage):
    text = "```python\nprint('total', torch.ones(2))\n```\n```\ntotal 3\n```"
    (summary,) = triage("--json", a=text)["summaries"]
    assert summary["text"] == COMMENT
    assert "--expect" in summary["advice"][0]
    assert verdicts(triage("--json", "--expect", "total [^4]")) == [("a", "reproduced", None)]


def test_a_clean_end_is_a_pass_once_another_release_has_shown_the_bug(releases, triage):
    text = "import torch\nprint(1 / (torch.__version__ > '2.1'))"
    assert verdicts(triage("--torch", "2.1.0", "--json", a=text))[0][2] == "checks_nothing"
    both = verdicts(triage("--torch", "2.0.0,2.1.0", "--json"))
    assert [verdict for _, verdict, _ in both] == ["reproduced", "absent"]


def test_the_first_stage_to_fail(toy, triage):
    code = "import torch\nassert torch.compile(lambda stage: stage < {})()"
    table = triage("--json", **{f"s{stage}": code.format(stage) for stage in range(4)})
    endings = ["same without `torch.compile`.", "is Dynamo.", "is `aot_eager`.", "is Inductor."]
    for summary, ending in zip(table["summaries"], endings, strict=True):
        assert summary["text"].endswith(ending)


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
    assert "by 2" in table["results"][0]["detail"]


def test_the_reported_release_is_added(releases, triage):
    text = "# PyTorch version: 2.1.0\nimport torch\nassert torch.release != '2.1.0'"
    table = triage("--torch", "reported", "--json", a=text, b="assert torch.ones(1)")
    assert [(r["torch"], r["verdict"]) for r in table["results"]] == [
        ("2.1.0", "reproduced"),
        ("9.0.0", "absent"),
        ("9.0.0", "absent"),
    ]
    assert "Already in 2.1.0" in table["summaries"][0]["text"]


def test_a_claim_of_speed_is_measured_on_each_release(releases, triage):
    text = "import torch\nprint(3 if torch.__version__ > '2.1' else 1, 'ms')"
    table = triage("--torch", "2.0.0,2.1.0", "--expect", "slow", "--json", a=text)
    assert [(r["verdict"], r["runs"]) for r in table["results"]] == [
        ("absent", 5),
        ("reproduced", 5),
    ]
    assert "3.00 times that on 2.0.0 (3.00 to 3.00" in table["results"][1]["detail"]
    assert table["summaries"][0]["ratios"][1]["measure"].startswith("peak memory")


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
