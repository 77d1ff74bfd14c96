"""What is read from a report's text, and how a run is held to it. Nothing is run here."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bugbook.core.errors import UsageError
from bugbook.process.limits import Finished, Limits
from bugbook.triage import bug_report
from bugbook.triage.extract import paste
from bugbook.verdict.judge import Run, judge

SIZES = "RuntimeError: The size of tensor a (3) must match the size of tensor b (4)"
INTERNAL = 'RuntimeError: n > 0 INTERNAL ASSERT FAILED at "../aten/Sum.cpp":12, please report a bug'
CATCHES = "for f in (torch.f, torch.g):\n    try:\n        print(f())\n    except Exception as e:\n        print(e)"  # noqa: E501
IN_PLACE = (
    "RuntimeError: one of the variables needed for gradient computation has been modified by an "
    "inplace operation: [torch.FloatTensor [2]], which is output 0 of"
)
CLEAN, HANG = "", None


def text(code="torch.f()", before="", after="", quote=None):
    block = f"\n\n```\n{quote}\n```" if quote else ""
    return f"{before}\n\n```python\nimport torch\n{code}\n```\n\n{after}{block}\n"


def read(pasted, expect=None):
    settings = bug_report.Settings.checked(1, expect, trust=True)
    return bug_report.of(paste.clean(pasted, "a.md"), "a.md", settings)


def verdict(pasted, ending, expect=None):
    """`ending` is what it printed, an error, a signal's number, or None for the time limit."""
    target, facts = read(pasted, expect).target, {"stage": "script"}
    if ending is HANG:
        finished = Finished(0, exceeded="time")
    elif isinstance(ending, int):
        finished = Finished(-ending)
    elif ending.startswith("!"):
        name, _, message = ending[1:].partition(": ")
        finished = Finished(1)
        facts |= {"error": name, "message": message, "in_script": False}
        facts["is_check"] = message in ("", "they differ", "Tensor-likes are not close!")
    else:
        finished, facts = Finished(0, ending), facts | {"reached_end": True}
    passed = [{"kind": "passed"}] if "assert" in target.source else []
    outcome = judge(Run(finished, facts, passed), Limits(), target)
    return "nothing" if outcome.reason == "checks_nothing" else outcome.verdict


TWO = "print(torch.f())\nprint(torch.g())"
# A report, and the right verdict for each way in which its script may end.
CASES = {
    "a traceback": (
        text(quote=f'Traceback (most recent call last):\n  File "a.py", line 2\n{SIZES}'),
        {
            f"!{SIZES.replace('3', '30')}": "reproduced",
            f"!InductorError: LoweringException: {SIZES}": "reproduced",
            "!RuntimeError: expected a float": "different",
            11: "different",
            CLEAN: "absent",
            HANG: "cannot-run",
        },
    ),
    "a chain of errors, from a rank": (
        text(quote=f"[rank0]: KeyError: 'a'\n\nDuring handling of it:\n\n[rank0]: {SIZES}"),
        {f"!{SIZES}": "reproduced", "!KeyError: 'a'": "different"},
    ),
    "an error in a comment": (
        text(f"torch.f()\n# {INTERNAL[:45]}\n# {INTERNAL[45:]}", after=f"On CUDA: `{SIZES}`."),
        {f"!{INTERNAL.replace('12', '99')}": "reproduced", f"!{SIZES}": "different"},
    ),
    "an error in a transcript": (
        f">>> torch.f()\nTraceback (most recent call last):\n\x1b[31m{SIZES}\x1b[0m",
        {f"!{SIZES}": "reproduced", CLEAN: "absent"},
    ),
    "an error that is only named": (
        text(before="This raises an `IndexError`."),
        {"!IndexError: no": "cannot-run", CLEAN: "nothing"},
    ),
    "an error that was wished for": (
        text(after="### Expected behavior", quote=SIZES),
        {f"!{SIZES}": "cannot-run", CLEAN: "nothing"},
    ),
    "the error of the call that behaves": (
        text(before="`f` should raise, as `g` does:", after="It gives this.", quote=SIZES),
        {f"!{SIZES}": "cannot-run", CLEAN: "nothing"},
    ),
    "an error as a browser shows it": (
        text(quote="RuntimeError: shape &#39;[7]&#39; is \u2018invalid\u2019 for input of size 6"),
        {"!RuntimeError: shape '[7]' is 'invalid' for input of size 6": "reproduced"},
    ),
    "an error that lists names": (
        text(quote="KeyError: 'Keys missing (scale, bias)! Check the checkpoint'"),
        {"!KeyError: 'Keys missing (bias)! Check the checkpoint'": "reproduced"},
    ),
    "a long error whose end has been reworded": (
        text(quote=f"{IN_PLACE} ExpBackward0"),
        {f"!{IN_PLACE} Exp": "reproduced", f"!{IN_PLACE[:50]}": "different"},
    ),
    "an error of the set-up": (
        text(quote="AssertionError: Torch not compiled with CUDA enabled"),
        {"!AssertionError: Torch not compiled with CUDA enabled": "cannot-run"},
    ),
    "a crash": (
        text(after=f"A GPU gives `{SIZES}`.", quote="Segmentation fault (core dumped)"),
        {11: "reproduced", 8: "different", f"!{SIZES}": "different", CLEAN: "absent"},
    ),
    "loose words": (
        text("assert torch.f()", "It segfaults or hangs, gets stuck, and we aborted the run."),
        {11: "cannot-run", HANG: "cannot-run", "!AssertionError": "reproduced", CLEAN: "absent"},
    ),
    "no claim": (
        "import torch\ntorch.f()",
        {
            f"!{SIZES}": "reproduced",
            HANG: "cannot-run",
            CLEAN: "nothing",
            "!KeyError: 'LOCAL_RANK'": "cannot-run",
            "!ValueError: environment variable RANK expected, but not set": "cannot-run",
            "!FileNotFoundError: [Errno 2] No such file or directory: 'a.pt'": "cannot-run",
            "!RuntimeError: Cannot execute emptyCache() without MPS backend.": "cannot-run",
        },
    ),
    "a wrong value, checked": (
        text("assert torch.f()\nif torch.g(): raise ValueError('they differ')", "It is wrong."),
        {
            "!AssertionError": "reproduced",
            "!ValueError: they differ": "reproduced",
            f"!{SIZES}": "cannot-run",
            CLEAN: "absent",
        },
    ),
    "a wrong value, unchecked": (
        text(TWO, "The result is wrong."),
        {
            "1\n2": "nothing",
            "!AssertionError: inside torch": "cannot-run",
            "!AssertionError: Tensor-likes are not close!": "reproduced",  # added by the reader
        },
    ),
    "quoted output": (
        text(TWO, quote="$ python a.py\ntensor([[0., 1.],\n        [2., nan]])\ntensor(-0.)"),
        {
            "tensor([[0., 1.], [2., nan]])\ntensor(-0.)": "reproduced",
            "tensor([[0., 1.], [2., nan]])\ntensor(0.)": "cannot-run",
            "tensor([0., 1., 2., nan])\ntensor(-0.)": "cannot-run",
            "tensor(-0.)\ntensor([[0., 1.], [2., nan]])": "cannot-run",
            "tensor(-0.)": "cannot-run",
            f"!{SIZES}": "different",
        },
    ),
    "annotated output": (
        text(TWO, quote="tensor([[1., 2.],\n [nan, 3.],  -> this nan is wrong\n [4., 5.]])"),
        {"tensor([[1., 2.], [nan, 3.], [4., 5.]])": "reproduced"},
    ),
    "blocks of one expression each": (
        text(quote="tensor(nan)") + "but\n```python\ntorch.g()\n```\n```\ntensor(0.)\n```",
        {"tensor(nan)\ntensor(0.)": "reproduced", "tensor(0.)\ntensor(0.)": "cannot-run"},
    ),
    "expected and actual blocks": (
        text("print(torch.f())", after="I expect:\n```\n1\n```\nbut it prints:", quote="0"),
        {"0": "reproduced", "1": "cannot-run"},
    ),
    "expected and actual in one block": (
        text("print(torch.f())", quote="Expected:\ntensor(1)\nActual: tensor(0)"),
        {"tensor(0)": "reproduced", "tensor(1)": "cannot-run"},
    ),
    "only the expected output": (
        text("print(torch.f())", after="It should print:", quote="tensor(1)"),
        {"tensor(1)": "nothing"},
    ),
    "comments": (
        text("print('a', torch.f())  # tensor(1.)\ntorch.g()  # expected 1, got 0.5"),
        {"a tensor(1.)\ntensor(0.5000)": "reproduced", "a tensor(1.)\ntensor(1.)": "cannot-run"},
    ),
    "a comment on the right line alone": (
        text("print(torch.f())  # tensor(1.)\nprint(torch.g())"),
        {"tensor(1.)\ntensor(1.)": "nothing"},
    ),
    "output among the code": (
        text("print(torch.f())\ntensor([0.12345])"),
        {"tensor([0.12345])": "reproduced", "tensor([0.12346])": "cannot-run", "0.5": "cannot-run"},
    ),
    "output after arrows": (
        text("print(torch.f())\n>>> 2"),
        {"2": "reproduced", "3": "cannot-run"},
    ),
    "output in a string": (text("print(torch.f())\n'2'"), {"2": "reproduced", "3": "cannot-run"}),
    "only its headings": (
        text("print('The modes:')\nprint(torch.f())", quote="The modes:\nnearest"),
        {"The modes:\nlinear": "nothing"},
    ),
    "its own verdict": (
        text("print('they differ' if torch.rand(1) else 'they agree')", quote="they differ"),
        {"they differ": "reproduced", "they agree": "cannot-run"},
    ),
    "ranks, in a block quote": (
        text(
            "print('pid', os.getpid(), 'rank', torch.r, 'has', torch.f())",
            after="I got:\n\n> pid 71 rank 0 has 5\n> pid 72 rank 1 has 4",
        ),
        {
            "pid 9 rank 1 has 4\npid 8 rank 0 has 5": "reproduced",
            "pid 9 rank 1 has 5\npid 8 rank 0 has 5": "cannot-run",
        },
    ),
    "lines in backticks": (
        "I ran:\n`import torch`\n`if torch:`\n  `print(torch.f())`\n\nIt printed:\n`tensor(2)`",
        {"tensor(2)": "reproduced", "tensor(3)": "cannot-run"},
    ),
    "a traceback that is cut off": (
        text("print('step', 1)\ntorch.f()", quote="step 1\nTraceback (most recent call last):"),
        {"step 1": "nothing", f"!{SIZES}": "cannot-run"},
    ),
    "one of several answers": (
        text(TWO, quote="False"),
        {"False\nTrue": "cannot-run", "True\nTrue": "cannot-run"},
    ),
    "a value in prose": (
        text("print(torch.f())", "On 2.3 this returns `tensor(2.)`, and today it does not."),
        {"tensor(2.)": "nothing", "tensor(3.)": "nothing"},
    ),
    "a value in prose, and an error in passing": (
        text(after="This returns `tensor(inf)`, and so `ValueError: loss is not finite` later."),
        {CLEAN: "nothing"},
    ),
    "an error in prose, and the value that was expected": (
        text(after=f"It raises `{SIZES}`. It should return `tensor(1.)`."),
        {f"!{SIZES}": "reproduced"},
    ),
    "random numbers": (
        text("print(torch.randn(1))", quote="tensor([0.1234])"),
        {"tensor([0.7000])": "nothing"},
    ),
    "random numbers and a nan": (
        text("print(torch.randn(2))", quote="tensor([0.1234, nan])"),
        {"tensor([0.7000, nan])": "reproduced", "tensor([0.7000, 0.2000])": "cannot-run"},
    ),
    "a difference, beside a version": (
        text("print('torch', torch.v)\nprint('diff:', torch.f())", quote="torch 2.1.0\ndiff: 3.0"),
        {"torch 2.9.0\ndiff: 3.0": "reproduced", "torch 2.9.0\ndiff: 1.0": "cannot-run"},
    ),
    "output from elsewhere": (
        text("print(torch.f())", after="Output with torch 2.3:", quote="tensor(3.)"),
        {"tensor(3.)": "nothing"},
    ),
    "output of which a line is not understood": (
        text(TWO, quote="meta\ntorch.Size([2])"),
        {"cpu\ntorch.Size([2])": "nothing"},
    ),
    "output on another device": (
        text(TWO, quote="tensor([0.], device='cuda:1')"),
        {"tensor([0.])": "cannot-run", "tensor([0.], device='cuda:0')": "reproduced"},
    ),
    "an error in passing": (
        text(TWO, "It later leads to `ValueError: loss is not finite`.", quote="tensor(inf)"),
        {"tensor(inf)": "reproduced"},
    ),
    "a line that is commented out": (
        text("# torch.f()\ntorch.g()", "Uncomment the call.", quote=SIZES),
        {CLEAN: "nothing"},
    ),
    "errors that it catches": (
        text(CATCHES, quote=f"{SIZES}\ntensor(1)"),
        {
            f"{SIZES[14:]}\ntensor(1)": "reproduced",
            f"{SIZES[14:]}\n{SIZES[14:]}": "cannot-run",
            "Found no NVIDIA driver on your system\ntensor(1)": "cannot-run",
        },
    ),
    "a caught error that may be the right one": (
        text(CATCHES, "The second does not raise.", quote=SIZES),
        {SIZES: "nothing"},
    ),
}


@pytest.mark.parametrize(("pasted", "endings"), CASES.values(), ids=CASES)
def test_a_run_is_held_to_the_claim(pasted, endings):
    assert {ending: verdict(pasted, ending) for ending in endings} == endings


@pytest.mark.parametrize(
    ("expect", "endings"),
    [
        ("crash", {11: "reproduced", f"!{SIZES}": "different", CLEAN: "absent"}),
        ("hang", {HANG: "reproduced", 11: "different", CLEAN: "absent"}),
        ("nan|size of", {"tensor(nan)": "reproduced", f"!{SIZES}": "reproduced", "1.": "absent"}),
    ],
)
def test_what_is_declared_outranks_the_text(expect, endings):
    pasted = text(quote="KeyError: 'a'")
    assert {ending: verdict(pasted, ending, expect) for ending in endings} == endings


@pytest.mark.parametrize(("expect", "words"), [("(", "regular expression"), ("a|", "anything")])
def test_a_useless_declaration_is_refused(expect, words):
    with pytest.raises(UsageError, match=words):
        read(text(), expect)


def test_a_failed_check_is_not_taken_for_an_error_that_is_cut_off():
    pasted = text("assert torch.f()", quote='Traceback (most recent call last):\n  File "a.py", li')
    with pytest.raises(UsageError, match="cut off"):
        read(pasted)
    assert verdict(pasted, "!AssertionError", expect="Assertion") == "reproduced"


@pytest.mark.parametrize("marks", ['""', "''", "``", "\u201c\u201d", "\u2018\u2019"])
@pytest.mark.parametrize(
    "error",
    [SIZES, "RuntimeError: \"cumsum\" not implemented for 'Half'", "TypeError: can't convert it"],
)
def test_an_error_in_prose_ends_at_its_closing_quote(error, marks):
    pasted = text(after=f"It says {marks[0]}{error}{marks[1]} on {marks[0]}cpu{marks[1]}.")
    assert read(pasted).claim.words == error
    assert verdict(pasted, f"!{error}") == "reproduced"


def test_a_quoted_value_is_printed_where_the_script_only_computed_it():
    assert read(text("torch.f()  # tensor(3)")).target.source.endswith(
        "print(torch.f())  # tensor(3)\n"
    )


def test_the_command_that_the_text_gives_counts():
    assert read(text(after="`TORCH_X=1 HOME=a python a.py`")).target.env == {"TORCH_X": "1"}
    with pytest.raises(UsageError, match="is run with arguments"):
        read(text("print(sys.argv)", "Run `python a.py --double`."))


JOIN = "torch.distributed.init_process_group('gloo')"


@pytest.mark.parametrize(
    ("code", "before", "ranks"),
    [
        (JOIN, "Run `torchrun --nproc-per-node 4 a.py`.", 4),
        (JOIN, "", 2),
        (f"{JOIN}\nassert torch.distributed.get_world_size() == 3", "", 3),
        (f"def f(rank): {JOIN}\ntorch.multiprocessing.spawn(f)", "Like torchrun.", 1),
        ("torch.distributed.init_process_group('gloo', rank=0, world_size=1)", "", 1),
        ("torch.f()", "", 1),
    ],
)
def test_the_ranks_to_start(code, before, ranks):
    assert read(text(code, before)).target.ranks == ranks


@pytest.mark.parametrize(
    ("after", "release", "nightly"),
    [
        ("Fine on torch 2.0.1.\n### Versions\nPyTorch version: 2.4.1+cu121", "2.4.1", False),
        ("```\nPyTorch version: 2.6.0.dev20241218\n```", "2.6.0", True),
        ("- PyTorch Version (e.g., 1.0): 1.13", "1.13.0", False),
        ("With torchvision 0.9 and Python 3.11", "", False),
    ],
)
def test_the_release_that_it_names(after, release, nightly):
    found = read(text(after=after))
    assert (found.release, found.nightly) == (release, nightly)


@given(st.lists(st.sampled_from(sorted({*"\n".join(c[0] for c in CASES.values()).split("\n")}))))
def test_any_jumble_gives_a_claim_or_a_reason(lines):
    with suppress(UsageError):
        target = read("\n".join(["import torch", *lines])).target
        compile(target.source, "repro.py", "exec")
        re.compile(target.signature.pattern)


def test_the_environment_makes_no_claim():
    pasted = text(after="### Versions\n\nThe driver is slower, and hangs.")
    assert read(pasted).claim.kind == "none"
