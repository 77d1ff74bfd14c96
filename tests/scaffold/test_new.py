# ruff: noqa: E501 (golden outputs)
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bs4 import BeautifulSoup
from expecttest import assert_expected_inline
from releases.test_packages import index, wheel  # noqa: F401
from toy_torch import make_python

from bugbook.catalog import discovery
from bugbook.catalog.records import Signature, Symptom
from bugbook.cli import main
from bugbook.core.host import MIB
from bugbook.notebook import notebooks
from bugbook.notebook.results import RunResult
from bugbook.releases import history, versions
from bugbook.releases.job import Build
from bugbook.report.workbook import Workbook

for needed in ("markdown_it", "pyflakes", "tomlkit"):
    pytest.importorskip(needed, reason=f"`bugbook new` needs {needed}")

from bugbook.scaffold import templates  # noqa: E402

pytestmark = pytest.mark.slow

MARKUP = "``` </code></pre><script>alert(1)</script> <img src=x> *a* [b](c) $d$"
NO_CUDA = "def ones(n, device): raise RuntimeError('Found no NVIDIA driver on your system')"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Child processes import a torch of a few lines, and the notebook is stored unexecuted."""
    make_python(tmp_path / "toy", "9.0.0", NO_CUDA)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "toy" / "site"))
    monkeypatch.setattr(templates, "execute", lambda job: (job.notebook, RunResult(job.id, "ok")))


@pytest.fixture
def new(toy, capsys):
    def new(text, *options, status=0):
        Path("paste.txt").write_text(text)
        assert (
            main(["new", "paste.txt", "--id", "mine", "--out", "a/b", "--trust", *options])
            == status
        )
        out, err = capsys.readouterr()
        return err if status else out

    return new


@pytest.fixture
def shown(monkeypatch):
    """The Markdown that a report's notebook shows."""

    def shown(*methods):
        outputs = []
        monkeypatch.setattr(
            "bugbook.report.display.display", lambda data, **_: outputs.append(data)
        )
        book = Workbook("a/b", timeout=1, device="cpu")
        for method in methods:
            getattr(book, method)()
        return "\n".join(output["text/markdown"] for output in outputs)

    return shown


def headings():
    cells = notebooks.read(Path("a/b/mine.ipynb")).cells
    return [cell.source.split("\n")[0] for cell in cells if cell.source.startswith("## ")]


def test_from_a_paste_on_stdin_to_a_page(tmp_path):
    """The one test with the real torch and a real kernel, from outside the checkout."""
    text = f">>> x = torch.ones(3)\n>>> print({MARKUP!r})\n>>> assert x.sum() == 4, {MARKUP!r}\n"
    command = [sys.executable, "-m", "bugbook", "new", "-", "--id", "a__b__c", "--out", "{x} y"]
    env = {**os.environ, "PYTHONPATH": str(discovery.PACKAGE.parent)}
    done = subprocess.run(
        [*command, "--trust", "--title", MARKUP],
        input=text,
        env=env,
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert f"This reproduces on torch {torch.__version__} (evidence: real)" in done.stdout
    folder = tmp_path / "{x} y"
    assert sorted(path.name for path in folder.iterdir()) == [
        "a__b__c.ipynb",
        "bug.toml",
        "repro.py",
    ]
    assert discovery.load(folder).title == MARKUP
    notebook = notebooks.read(folder / "a__b__c.ipynb")
    assert notebooks.failure(notebook) is None
    assert notebooks.records(notebook)["repro"]["verdict"] == "reproduced"
    assert notebooks.records(notebook)["usage"]["import_bytes"] > 50 * MIB
    assert str(tmp_path) not in json.dumps(notebook)

    assert main(["site", "--from", str(folder), "--out", "site"]) == 0
    for name in ("index", "a__b__c"):
        page = BeautifulSoup(Path(f"site/{name}.html").read_text("utf-8"), "html.parser").main
        assert not page.select("script, img, a[href=c]")
        assert MARKUP in page.get_text()
    assert page.h1.get_text() == MARKUP
    assert "a__b__c" in page.table.get_text()


def test_the_signature_is_the_failure_that_was_seen(new):
    printed = new("import torch\nassert 0, 'grad 0.0, want \"0.125\" or it\\'s wrong'")
    assert_expected_inline(
        printed,
        """\
The script came with no text, so its checks count, or else any error or crash.
This reproduces on torch 9.0.0 (evidence: real): the script failed an assertion (`AssertionError: grad 0.0, want "0.125" or it's wrong`).
Wrote bug.toml, mine.ipynb, repro.py in a/b.
""",
    )
    assert_expected_inline(
        Path("a/b/bug.toml").read_text(),
        """\
format = 1
id = "mine"
title = "mine"
gpus = 0

[signature]
symptoms = ["assertion"]
pattern = '^AssertionError: grad ([-+\\d.e, \\[\\]]|nan|inf)+, want "([-+\\d.e, \\[\\]]|nan|inf)+" or it.s wrong$'
""",
    )
    bug = discovery.load(Path("a/b"))
    assert bug.signature.matches(
        Symptom.ASSERTION, 'AssertionError: grad 8, want "2" or it\'s wrong'
    )
    assert not bug.signature.matches(Symptom.ASSERTION, "AssertionError: wrong shape")
    assert "## The releases" not in headings()


def test_one_bare_assert_is_told_from_another(new):
    assert "Gave the failing assert a message" in new(
        "import torch\nassert torch\nassert not torch"
    )
    assert Path("a/b/repro.py").read_text().endswith("assert not torch, 'not torch'\n")
    assert not discovery.load(Path("a/b")).signature.matches(Symptom.ASSERTION, "AssertionError")


def test_a_script_that_asserts_nothing_is_not_said_to_pass(new, shown):
    for text in (new("import torch\nprint('a value')"), shown("card"), shown("run_repro")):
        assert "ran to the end" in text
        assert "passed" not in text
        assert "absent" not in text
    assert discovery.load(Path("a/b")).signature == Signature()


def test_a_cuda_script_without_a_gpu(new, shown):
    assert "no GPU is available" in new("assert torch.ones(1, device='cuda:1')")
    assert discovery.load(Path("a/b")).gpus == 2
    text = shown("card", "run_repro", "usage")
    assert "**cannot-run**" in text
    assert "It needs 2 GPUs; this run had 0." in text
    assert "Peak" not in text


def test_a_hang_is_a_failure_with_no_time_of_its_own(new, shown):
    printed = new(
        "import torch\nwhile True: pass", "--expect=hang", "--timeout", "0.2", "--minimize"
    )
    assert "Not minimized" in printed
    assert discovery.load(Path("a/b")).signature == Signature((Symptom.TIMEOUT,))
    text = shown("run_repro", "usage")
    assert "**reproduced**" in text
    assert "Peak" not in text


def test_a_time_limit_is_no_bug_unless_a_hang_was_reported(new, shown):
    assert "--expect hang" in new("import torch\nwhile True: pass", "--timeout", "0.2")
    assert "**cannot-run**" in shown("run_repro")


def test_the_quoted_error_is_the_signature_even_where_another_is_raised(new, shown):
    text = "```python\nimport torch\n1 / 0\n```\n```\nRuntimeError: the sizes do not agree\n```"
    printed = new(text)
    assert_expected_inline(
        printed,
        """\
Took the code from the Markdown's block at line 1.
Left out the block at line 5: not part of the script.
It is held to `RuntimeError: the sizes do not agree`, from the block at line 5.
This fails in another way on torch 9.0.0 (evidence: real): the script raised an error, but not as the bug does (`ZeroDivisionError: division by zero`).
The report has `RuntimeError: the sizes do not agree`.
Wrote bug.toml, mine.ipynb, repro.py in a/b.
""",
    )
    assert "**different**" in shown("run_repro")


def test_quoted_output_is_kept_in_the_signature(new, shown):
    new('```python\nimport torch\nprint("sum \\\\ is", 3)\n```\nI get:\n```\nsum \\ is 3\n```')
    assert discovery.load(Path("a/b")).signature.output == "sum \\ is 3"
    assert "**reproduced**" in shown("run_repro")


def test_the_ranks_that_the_text_names_are_kept(new):
    new("# torchrun --nproc_per_node=3 a.py\nimport os, torch\nassert os.environ['RANK'] < '3'")
    assert discovery.load(Path("a/b")).ranks == 3


def test_minimize_keeps_the_original(new):
    text = "import os\nimport torch\nnoise = 1\nos.abort()\n"
    assert "Minimized from 4 lines to 3" in new(text, "--minimize")
    assert Path("a/b/original.py").read_text() == text
    assert Path("a/b/repro.py").read_text() == text.replace("noise = 1\n", "")


@pytest.fixture
def releases(tmp_path, monkeypatch):
    names = ["1.0.0", "1.1.0", "1.2.0"]
    builds = [Build(python=str(make_python(tmp_path / name, name))) for name in names]
    monkeypatch.setattr(
        "bugbook.triage.investigation.builds_for",
        lambda spec: versions.select(spec or "all", lambda: names) and builds,
    )


def test_a_bug_that_only_another_release_has(new, shown, releases):
    text = "v = torch.__version__\nassert v != '1.0.0', 'other'\nassert v != '1.1.0', 'the bug'"
    printed = new(text, "--torch", "all")
    assert_expected_inline(
        printed,
        """\
Added: import torch
The script came with no text, so its checks count, or else any error or crash.
This does not reproduce on torch 9.0.0 (evidence: real): its checks pass.
Already in 1.1.0, the oldest release with a verdict; fixed in 1.2.0.
  https://github.com/pytorch/pytorch/compare/v1.1.0...v1.2.0
No verdict on 1.0.0.
Wrote bug.toml, history.json, mine.ipynb, repro.py in a/b.
""",
    )
    results = history.load(Path("a/b"))["repro.py"].results
    assert [result.verdict for result in results] == ["different", "reproduced", "absent"]
    assert "## The releases" in headings()
    assert "1.1.0, and perhaps earlier. Upgrade to 1.2.0" in shown("card")
    assert "Already in 1.1.0" in shown("releases")
    Path("a/b/repro.py").write_text("import torch\nassert torch")
    assert "has changed since it was recorded" in shown("card", "releases")


def test_a_package_is_recorded_and_its_folder_runs_again(index, capsys):  # noqa: F811
    wheel(index, "torch", versions.release_of(torch.__version__))  # for the resolver alone
    Path("a.py").write_text("import library, torch\nassert library.total == 2, 'the total'\n")
    assert main(["new", "a.py", "--id=a", "--out=a", "--trust", "--package=library==all"]) == 0
    printed = capsys.readouterr().out
    assert_expected_inline(
        printed,
        """\
The script came with no text, so its checks count, or else any error or crash.
library is not installed here.
On library 0.9: absent (it ran to the end and passed).
On library 1.0.0: reproduced (AssertionError: the total).
On library 1.0.1: absent (it ran to the end and passed).
Broke after 0.9, by 1.0.0 (any releases between them were not run); fixed in 1.0.1.
Wrote a.ipynb, bug.toml, history.json, repro.py in a.
""",
    )
    assert discovery.load(Path("a")).packages == ("library==1.0.0",)
    assert main(["run", "a"]) == 0
    shown = Path("build/run/a.ipynb").read_text()
    assert re.search(r"\*\*reproduced\*\*.*library 1\.0\.0, torch", shown)


def test_releases_are_grouped_by_what_a_script_without_asserts_prints(new, shown, releases):
    new("print(torch.__version__ == '1.1.0')", "--torch", "all")
    assert "Output on 1.0.0, 1.2.0:\n  False\nOutput on 1.1.0:\n  True" in shown("releases")


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("torch.ones(size)", [], "'size'"),
        ("from torch import *\nprint(size)", [], "'size' is not defined). That is a broken repro"),
        ("torch.f()", ["--id", "../up"], "'../up' must be at most 100 lower-case letters"),
        ("torch.f()", ["--id", "mine\n"], "must be"),
        ("torch.f()", ["--id", "a" * 300], "at most 100"),
        ("torch.f()", ["--title", "a\x1b[2J"], "cannot be printed"),
        ("torch.f()", ["--out", "paste.txt"], "paste.txt is not a folder"),
        ("torch.f()", ["--out", "paste.txt/below"], "paste.txt is not a folder"),
        ("torch.f()", ["--out", "."], "already holds files"),
        ("torch.f()", ["--out", "a/.."], "already holds files"),
        ("torch.f()", ["--budget", "5"], "the time for --minimize"),
        ("torch.f()", ["--dry-gpus", "999"], "from 1 to 16"),
        ("torch.f()", ["--torch", "banana"], "banana"),
        ("torch.f()", ["--package", "einops>=1"], "is not NAME==SPEC"),
        ("torch.f()", ["--package", "einops", "--torch", "all"], "must name versions"),
    ],
)
def test_bad_input_leaves_nothing(new, releases, text, options, words):
    assert words in new(text, *options, status=2)
    assert not Path("a").exists()
    assert Path("paste.txt").read_text() == text


def test_an_empty_folder_is_used_once(new):
    Path("a/b").mkdir(parents=True)
    new("assert not torch.release")
    before = {path: path.read_bytes() for path in Path("a/b").iterdir()}
    assert "already holds files" in new("print(torch.__version__)", status=2)
    assert {path: path.read_bytes() for path in Path("a/b").iterdir()} == before


def test_a_broken_notebook_leaves_no_folder(new, monkeypatch):
    broken = RunResult("mine", "failed", "the kernel died")
    monkeypatch.setattr(templates, "execute", lambda job: (job.notebook, broken))
    assert "the kernel died" in new("assert not torch.release", status=1)
    assert not Path("a").exists()


def test_an_interrupt_among_the_last_writes_leaves_no_folder(new, monkeypatch):
    real_open = Path.open

    def interrupted(path, *arguments, **options):
        if path.parts[-2:] == ("b", "repro.py"):
            assert Path("a/b/bug.toml").exists()
            raise KeyboardInterrupt
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", interrupted)
    new("assert not torch.release", status=130)
    assert not Path("a").exists()
