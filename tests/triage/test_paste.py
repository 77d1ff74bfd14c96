import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bugbook.core.errors import UsageError
from bugbook.triage.extract import paste
from bugbook.verdict.script import Script

SCRIPT = """\
import torch
x = torch.ones(2)
for _ in range(2):
    x = torch.add(x,
                  1)
assert x.sum() == 6
"""
TRACEBACK = """\
Traceback (most recent call last):
  File "a.py", line 6, in <module>
    assert x.sum() == 6
AssertionError
"""
PYTHON = f"""\
me@box:~$ python
Python 3.12.1 (main) [GCC 13.2.0] on linux
>>> import torch
>>> x = torch.ones(2)
>>> for _ in range(2):
...     x = torch.add(x,
...                   1)
...
>>> assert x.sum() == 6
{TRACEBACK}>>> exit()
"""
IPYTHON = """\
In [1]: import torch

In [2]: x = torch.ones(2)

In [3]: x.add?
Docstring: add(other)

In [10]: for _ in range(2):
    ...:     x = torch.add(x,
    ...:                   1)
    ...:

In [11]: assert x.sum() == 6
---------------------------------------------------------------------------
AssertionError                            Traceback (most recent call last)
Cell In[11], line 1
----> 1 assert x.sum() == 6

AssertionError:
"""


def indented(text, prefix="    "):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def notebook(*cells, outputs=()):
    made = [{"cell_type": "markdown", "metadata": {}, "source": "```python\nprose = 1\n```"}]
    for source in cells:
        cell = {"cell_type": "code", "metadata": {}, "execution_count": 1, "outputs": list(outputs)}
        made.append({**cell, "source": source.splitlines(keepends=True)})
    return json.dumps({"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1)


HEAD, TAIL = SCRIPT[: SCRIPT.index("for")], SCRIPT[SCRIPT.index("for") :]
FORMS = {
    "script": SCRIPT,
    "no import": SCRIPT.removeprefix("import torch\n"),
    "indented": indented(SCRIPT),
    "padded by a terminal": "".join(f" {line:<70}\n" for line in SCRIPT.splitlines()),
    "padded by a web page": "\u200b" + SCRIPT.replace(" ", "\xa0"),
    "with its traceback": SCRIPT + TRACEBACK,
    "with its error": f"{SCRIPT}\nRuntimeError: it went wrong here\n",
    "with a short error": f"{SCRIPT}AssertionError: wrong\n",
    "between commands": f"$ cat a.py\n{SCRIPT}$ python a.py\n{TRACEBACK}",
    "magics": f"!pip install torch\n%load_ext autoreload\n{SCRIPT}%timeit x + 1\n",
    "timed": SCRIPT.replace("x = torch.ones", "%time x = torch.ones"),
    "exported": f"get_ipython().run_line_magic('matplotlib', 'inline')\n{SCRIPT}",
    "python": PYTHON,
    "python, padded": "".join(f"  {line:<70}\n" for line in PYTHON.splitlines()),
    "python without dots": PYTHON.replace("...\n", "").replace("... ", ""),
    "python with a slip": PYTHON.replace(
        ">>> x =",
        ">>> x = troch.ones(2)\nTraceback (most recent call last):\n"
        "NameError: name 'troch' is not defined\n>>> x =",
    ),
    "python with an earlier error": PYTHON.replace(
        ">>> for", ">>> x.view(3)\nTraceback (most recent call last):\nRuntimeError: no\n>>> for"
    ),
    "python with aligned lines": PYTHON.replace("...", "   "),
    "a script, then a prompt": SCRIPT.replace("assert", ">>> assert"),
    "doctest": f"Example::\n\n{indented(PYTHON[PYTHON.index('>>>') :])}",
    "ipython": IPYTHON,
    "notebook page": f"In [1]:\n{HEAD}\nIn [2]:\n{TAIL}",
    "notebook page, aligned": f"In [1]: {indented(SCRIPT, ' ' * 8).lstrip()}",
    "notebook": notebook("%%bash\nls", HEAD, "", f"%%time\n{TAIL}"),
    "fence": f"It fails:\n```python\n{SCRIPT}```\nWhy?",
    "tildes": f"~~~ Python\n{SCRIPT}~~~",
    "long fence with attributes": f'`````{{.py title="a.py"}}\n{SCRIPT}`````',
    "unlabelled": f"```\n{SCRIPT}```",
    "mislabelled": f"```bash\n{SCRIPT}```",
    "unclosed": f"See\n```py\n{SCRIPT}",
    "closed on its last line": f"See\n```py\n{SCRIPT.rstrip()}```\nThanks, all.",
    "opened on its first line": f"```{SCRIPT}```",
    "in a list": f"1. Run:\n\n{indented(f'```python{chr(10)}{SCRIPT}```', '   ')}\n2. Look.",
    "quoted": indented(f"```python\n{SCRIPT}```", "> "),
    "in details": f"<details><summary>Repro</summary>\n```python\n{SCRIPT}```\n</details>",
    "indented block": f"This fails:\n\n{indented(SCRIPT)}\nAny idea?",
    "among prose": f"### Steps\n\nIt is wrong, and I can't see why.\n\n{SCRIPT}\nThanks (really).",
    "among prose, in pieces": f"First:\n{HEAD}and then I do this:\n{TAIL}```\n{TRACEBACK}```",
    "in single backticks": f"My code:\n\n`{SCRIPT.rstrip()}`\n\nWhy?",
    "coloured": PYTHON.replace(">>>", "\x1b[1;35m>>>\x1b[0m"),
    "with its output in the fence": f"```python\n{SCRIPT}\nThe sum is: tensor(5.)\n```",
    "beside a quote of torch": f"```py\n{SCRIPT}```\nThe cause:\n```py\nreturn self.f(a)\n```",
    "fenced transcript": f"```console\n{PYTHON}```",
    "over several blocks": (
        f"```sh\npip install torch\n```\n```python\n{HEAD}```\nwhich prints\n"
        f"```python\ntensor([1., 1.])\ntorch.Size([2])\n```\nand then\n```\n{TAIL}```\n"
        f"```python\n{TRACEBACK}```\n```cpp\nx = at::ones(2);\n```\n```\nRuntimeError: no\n```\n"
        '```\n  File "a.py", line 2\n    x = torch.ones(2)\n```\n```\ngot = tensor([1.])\n```\n'
        "### Versions\n```\nPyTorch version: 2.9.0\nIs debug build: False\n```\n"
    ),
}


def code_of(text, name="paste"):
    return [line for line in paste.clean(text, name).source.splitlines() if line]


def refusal(text, name="paste"):
    with pytest.raises(UsageError) as error:
        paste.clean(text, name)
    return str(error.value)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["lf", "crlf"])
def test_every_form_gives_the_same_script(form, mark, newline, tmp_path):
    (tmp_path / "paste").write_bytes((mark + FORMS[form].replace("\n", newline)).encode())
    pasted = paste.read(str(tmp_path / "paste"))
    assert [line for line in pasted.source.split("\n") if line] == SCRIPT.splitlines()
    assert bool(pasted.changes) == (form != "script")


def test_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(notebook(SCRIPT).encode())))
    assert paste.read("-").source == SCRIPT


def test_a_script_is_left_as_it_is_whatever_its_strings_hold():
    text = f'import torch\nnote = """\n```python\n>>> 1\n%time\n\xa0 \n{TRACEBACK}```\n"""  # é\n'
    assert paste.clean(text, "a.md") == paste.Paste(text, ())


def test_it_says_what_it_changed():
    text = "Hi\n```sh\nls\n```\n```\nIn [1]: %timeit F.relu(1)\nIn [2]: F.relu(np.ones(1))\n```"
    assert paste.clean(text, "a.md").changes == (
        "Took the code from the Markdown's block at line 5.",
        "Left out the block at line 2: not part of the script.",
        "Removed the prompts, and the output between them.",
        "Left out the magic: %timeit F.relu(1)",
        "Added: import numpy as np",
        "Added: import torch.nn.functional as F",
    )


def test_imports_go_below_a_docstring_and_never_replace_a_variable():
    text = '"""Why."""\nfrom __future__ import annotations\nF = nn.ReLU()\nF.forward(torch.ones(1))'
    assert code_of(text)[2:5] == ["import torch", "import torch.nn as nn", "F = nn.ReLU()"]
    assert "'dist'" in refusal("torch.ones(1) + dist")


def test_a_variable_set_by_a_magic_is_still_set():
    assert code_of("%env CUDA_LAUNCH_BLOCKING=1\nimport torch\nif torch:\n    %ls\n") == [
        "import os",
        "os.environ['CUDA_LAUNCH_BLOCKING'] = '1'",
        "import torch",
        "if torch:",
        "    pass",
    ]


def test_a_session_that_asserts_nothing_prints_what_it_showed():
    shown = {"output_type": "execute_result", "data": {}, "metadata": {}, "execution_count": 1}
    for text in (
        ">>> x = torch.ones(2)\n>>> x + 1\ntensor([2., 2.])\n",
        "In [1]: x = torch.ones(2)\n\nIn [2]: x + 1\nOut[2]:\ntensor([2., 2.])\n",
        notebook("x = torch.ones(2)\nx + 1", outputs=[shown]),
    ):
        assert code_of(text) == ["import torch", "x = torch.ones(2)", "print(x + 1)"]


def test_the_error_that_a_session_was_about_is_kept():
    text = f">>> torch.ones(2).view(3)\n{TRACEBACK}>>> torch.__version__\n'2.9.0'\n"
    assert code_of(text)[1] == "torch.ones(2).view(3)"


def test_curly_quotes_are_mended_only_where_they_break_the_code():
    assert code_of("torch.ones(1, device=\u201ccpu\u201d)")[1] == 'torch.ones(1, device="cpu")'
    assert code_of("import torch\nprint('\u201c')")[1] == "print('\u201c')"


def test_text_that_could_not_be_read_is_not_called_broken():
    message = refusal("I ran this.\nimport torch\nx = torch.ones(2\nand it broke.")
    assert "may have misread" in message
    assert "broken repro" not in message


def test_a_test_that_nothing_calls_is_called():
    assert code_of("def test_it():\n    assert torch.ones(1) == 2")[-1] == "test_it()"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no Python code"),
        ("# a comment\n", "has no Python code"),
        ("Help\n", "has no Python code"),
        ("It crashes when I train. Please help!\n", "has no Python code"),
        (f"```\n{TRACEBACK}```\n```sh\npip list\n```", "has no Python code"),
        (notebook(), "has no Python code"),
        ("```python\ntorch.relu(volume)\n```", "uses 'volume', which it never defines. That is a"),
        ("```python\nx = torch.ones(2)\n```\n```python\nf(x)\n```", "uses 'f'"),
        (">>> torch.relu(v)\nNameError: name 'v' is not defined", "uses 'v'"),
        ("```python\nx = torch.ones(2\n```", "has a syntax error: '(' was never closed. That is a"),
        (f"```python\n{HEAD}```\n```python\nfor i in x\n    x += i\n```", "syntax error"),
        ("import torch\ndef f(:\n\n    torch.ones(1)\n", "syntax error"),
        ("import torch\nreturn 1\n", "syntax error"),
        ("import torch\nx = " + "-" * 100_000 + "1", "too deeply nested"),
        ("assert 1 == 2\n", "never uses torch"),
        ("import torch\ndef check(x):\n    assert x\n", "never runs them"),
        ('{"cells": 3', "not a readable notebook"),
        ('{"cells": [3], "nbformat": 4}', "not a readable notebook"),
        ("import torch\n" + "%ls\n" * 600, "over the limit of 100 magics"),
        ("i\0m\0", "not UTF-8"),
        ("x = 1\n" * 200_000, "over the limit of 1 MiB"),
        (notebook("x = 1\n" * 200_000), "over the limit of 1 MiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_what_cannot_be_a_repro_is_refused_with_the_reason(text, words):
    assert words in refusal(text)


def test_a_notebook_may_have_large_outputs():
    plot = {"output_type": "display_data", "data": {"image/png": "A" * 2**21}, "metadata": {}}
    assert code_of(notebook(SCRIPT, outputs=[plot])) == SCRIPT.splitlines()


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "wide.py").write_text(SCRIPT, encoding="utf-16")
    for name, words in [("wide.py", "not UTF-8"), ("none.py", "No such file"), ("", "directory")]:
        with pytest.raises(UsageError, match=words):
            paste.read(str(tmp_path / name))


@given(st.lists(st.sampled_from(sorted({*"\n".join(FORMS.values()).split("\n")})), max_size=12))
def test_any_jumble_gives_a_script_that_compiles_or_a_reason(lines):
    try:
        source = paste.clean("\n".join(lines), "paste").source
    except UsageError:
        return
    compile(source, "repro.py", "exec")
    assert paste.clean(source, "repro.py") == paste.Paste(source, ())


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        ("x = f()  # fails on .cuda() too", 0),
        ("x.cuda()", 1),
        ('f(device="cuda")', 1),
        ('x.to("cuda:1")', 2),
        ("x.cuda(3)", 4),
        ('torch.device("cuda", 1)', 2),
        ("torch.cuda.FloatTensor(2)", 1),
        ("torch.cuda.manual_seed(1)", 0),
    ],
)
def test_the_gpus_that_a_script_needs(code, gpus):
    assert Script(code).gpus == gpus
