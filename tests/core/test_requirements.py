import importlib.metadata
import re

import pytest
import torch

import bugbook
from bugbook.cli import main


def test_what_needs_a_newer_torch_says_so(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "2.6.0+cu124")
    monkeypatch.chdir(tmp_path)
    words = "need torch 2.11 or newer, and this Python has 2.6.0+cu124."
    new = ["new", __file__, "--trust", "--id=a", "--out=a"]
    for command in (["run"], ["hunt"], ["init", "mine"], new):
        assert main(command) == 2
        assert capsys.readouterr().err.endswith(f"{words}\n")
    for call in (
        lambda: bugbook.Workbook("ldexp_gradient"),
        lambda: bugbook.check(abs, torch.ones(1)),
    ):
        with pytest.raises(bugbook.UsageError, match=re.escape(words)):
            call()
    assert list(tmp_path.iterdir()) == []
