# ruff: noqa: E501 (golden outputs)
import getpass
import re
import socket
import sys
from pathlib import Path

import pytest
import torch
from expecttest import assert_expected_inline
from toy_torch import make_python

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.core import privacy

pytestmark = pytest.mark.slow

markdown_it = pytest.importorskip("markdown_it", reason="the drafts are checked with it")
pytest.importorskip("pyflakes", reason="`bugbook issue` needs pyflakes")

MARKUP = "```` </code><script>alert(1)</script> *a* [b](c) @someone #12"
COLLECT_ENV = """\
import os, torch
def get_pip_packages(run):
    return "pip3", run().splitlines()
def main():
    print("Collecting environment information...")
    get_pip_packages(lambda: None)  # as it goes in an old release without pip
    print("PyTorch version:", torch.__version__)
    print("Python platform: wintermute.example.org")
    print("[conda] torch", os.environ["HOME"] + "/env")
"""


@pytest.fixture(autouse=True)
def _as_someone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/srv/people/ada")
    monkeypatch.setattr(getpass, "getuser", lambda: "lovelace")
    monkeypatch.setattr(socket, "gethostname", lambda: "wintermute.example.org")


def python(version="1.0.0", body=""):
    launcher = make_python(Path(version).absolute(), version, body)
    (launcher.parent / "site/torch/utils").mkdir()
    (launcher.parent / "site/torch/utils/collect_env.py").write_text(COLLECT_ENV)
    return f"--python={launcher}"


def report(code, title="it is wrong", extra=""):
    Path("mine").mkdir()
    Path("mine/repro.py").write_text(f"import torch\n{code}\n")
    Path("mine/bug.toml").write_text(f"format = 1\nid = 'mine'\ntitle = '{title}'\n{extra}")
    return "mine"


@pytest.fixture
def issue(capsys):
    def issue(*arguments, status=0):
        capsys.readouterr()
        assert main(["issue", *arguments]) == status
        return capsys.readouterr()

    return issue


def steady(draft):
    """In ASCII, for expecttest, without the date or the marks that differ between Pythons."""
    draft = re.sub(r"\d{4}-\d\d-\d\d", "DATE", re.sub(r" *[~^]+\n", "", draft))
    return draft.encode("ascii", "namereplace").decode()


def parsed(draft):
    return markdown_it.MarkdownIt().parse(draft)


def fences(draft):
    return [token.content for token in parsed(draft) if token.type == "fence"]


def test_a_draft_from_the_real_torch(issue):
    Path("bad_view.py").write_text("import torch\n\ntorch.nn.Linear(2, 2)(torch.ones(3))\n")
    draft, advice = issue("bad_view.py")
    assert draft.startswith("# bad view: RuntimeError: ")
    headings = [line for line in draft.split("\n") if line.startswith("### ")]
    assert headings == ["### 🐛 Describe the bug", "### Versions"]
    snippet, output, versions = fences(draft)
    assert snippet == Path("bad_view.py").read_text()
    assert output.startswith('Traceback (most recent call last):\n  File "repro.py", line 3')
    assert 'torch/nn/modules/linear.py"' in output
    assert sys.prefix not in output
    assert versions.startswith(f"PyTorch version: {torch.__version__}\n")
    assert "Nothing was posted" in advice


def test_a_draft_has_the_cards_facts_and_the_given_interpreters_run(issue):
    facts = "fault = 'A typo.'\ntrigger = 'An empty `x<1`.'\nworkaround = 'Skip it.'"
    draft, advice = issue(report("import sys\nsys.exit('no good')", extra=facts), python("1.7.1"))
    assert_expected_inline(
        steady(draft),
        """\
# it is wrong

### \\N{BUG} Describe the bug

A typo.

**Trigger:** An empty <code>x&#60;1</code>.

**Workaround:** Skip it.

```python
import torch
import sys
sys.exit('no good')
```

On torch 1.7.1 it raised an error (exit status 1).

```text
no good
```

### Versions

```text
PyTorch version: 1.7.1
Python platform: <host>
[conda] torch ~/env
```
""",
    )
    assert_expected_inline(
        advice,
        """\
Running the snippet.
Collecting the environment.
Nothing was posted. Read the draft, say in your own words what you expected, and search for duplicates: PyTorch wants a person to stand behind each report.
""",
    )


def test_names_go_and_what_runs_is_what_is_printed(issue):
    code = (
        "# by lovelace on wintermute\nimport os\nprint(open(__file__).read(), end='')\n"
        "raise OSError('/srv/people/ada/a.pt', '/home/bob/b.pt', os.environ['HOME'])"
    )
    draft, advice = issue(report(code, title="lovelace found it"), python())
    for name in ("ada", "lovelace", "wintermute", "example.org", "bob"):
        assert name not in draft
    snippet, output, _ = fences(draft)
    assert "'~/a.pt', '~/b.pt'" in snippet
    assert output.startswith(snippet)
    assert "taken out of the snippet" in advice


def test_a_scrubbed_snippet_that_no_longer_fails_is_not_said_to(issue):
    draft, advice = issue(report("assert len('/srv/people/ada/x') < 5"), python())
    assert "it ran to the end and passed" in draft
    assert "did not show in this run" in advice


@pytest.mark.parametrize(
    ("user", "text", "expected"),
    [
        (
            "max",
            "torch.max(x)  # in /data/max/ as max@a",
            "torch.max(x)  # in /data/<user>/ as <user>@a",
        ),
        ("root", "f('square root', 'root@a')", "f('square root', '<user>@a')"),
        ("ada", "f('adam', '/tmp/torchinductor_ada')", "f('adam', '/tmp/torchinductor_<user>')"),
        ("ada", r"f(r'C:\Users\Bo\a', '/Users/bo/a')", r"f(r'~\a', '~/a')"),
    ],
)
def test_a_name_that_is_also_a_word(user, text, expected, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: user)
    assert privacy.scrub_script(text) == expected


def test_markup_stays_text(issue):
    code = f"print('\\x1b[31m' + {MARKUP!r})\nassert 0, '\\n' + {MARKUP!r}"
    draft, _ = issue(report(code, MARKUP, f"fault = '{MARKUP}'"), python())
    tokens = parsed(draft)
    assert not [token for token in tokens if token.type == "html_block"]
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert [child.content for child in inline].count(MARKUP) == 2
    snippet, output, _ = fences(draft)
    assert snippet == f"import torch\n{code}\n"
    assert output.startswith(MARKUP)
    assert output.endswith(f"{MARKUP}\n")


def test_recorded_releases(issue):
    target = report("assert torch.release != '2.1.0', 'the bug'")
    pythons = [python(version) for version in ("2.0.1", "2.1.0", "2.1.1")]
    assert main(["matrix", target, "--record", *pythons]) == 0
    draft, _ = issue(target, pythons[2])
    assert_expected_inline(
        steady(draft),
        """\
# it is wrong

### \\N{BUG} Describe the bug

```python
import torch
assert torch.release != '2.1.0', 'the bug'
```

On torch 2.1.1 it ran to the end and passed.

**Affected releases:** broke in 2.1.0; fixed in 2.1.1.

- Fails: 2.1.0
- Passes: 2.0.1, 2.1.1
- What broke it is among the commits from [2.0.1 to 2.1.0](https://github.com/pytorch/pytorch/compare/v2.0.1...v2.1.0)
- What fixed it is among the commits from [2.1.0 to 2.1.1](https://github.com/pytorch/pytorch/compare/v2.1.0...v2.1.1)
- Each release ran as is, on DATE

As recorded on torch 2.1.0, it failed an assertion (AssertionError).

```text
Traceback (most recent call last):
  File "repro.py", line 2, in <module>
    assert torch.release != '2.1.0', 'the bug'
AssertionError: the bug
```

### Versions

```text
PyTorch version: 2.1.1
Python platform: <host>
[conda] torch ~/env
```
""",
    )
    assert "As recorded" not in issue(target, pythons[1]).out

    Path("mine/repro.py").write_text("import torch\nassert not torch\n")
    draft, advice = issue(target, pythons[2])
    assert "Affected" not in draft
    assert "has changed since it was recorded" in advice


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            "print(torch.__version__)",
            "but checked nothing.\n\n```text\n1.0.0\n```",
        ),
        ("import os; os.abort()", "(SIGABRT)"),
        ("torch.newer()", "it could not run, which says nothing about the bug"),
        ("while True: pass", "it hung until the time limit of 2 s"),
        ("assert 0, 'other'", "but not as the bug does"),
    ],
)
def test_other_endings(issue, code, words):
    signature = "" if "print" in code else "[signature]\nsymptoms = ['timeout']"
    seconds = "2" if "while" in code else "60"
    assert words in issue(report(code, extra=signature), python(), "--timeout", seconds).out


def test_a_bug_of_the_workbook(issue):
    bug = discovery.built_in().all_bugs()[0]
    draft, _ = issue(bug.id, python())
    assert fences(draft)[0] == bug.repro.read_text()


def test_bad_input_prints_no_draft(issue):
    target = report("torch.relu(volume)")
    Path("fine.py").write_text("import torch\nassert torch\n")
    for arguments, words in [
        ([target], "'volume', which it never defines"),
        (["none.py"], "there is no file"),
        (["fine.py", "--python", "."], "not a program that can be run"),
        (["fine.py", python(body="raise ImportError('libtorch')")], "cannot import torch"),
    ]:
        draft, message = issue(*arguments, status=2)
        assert words in message
        assert not draft
