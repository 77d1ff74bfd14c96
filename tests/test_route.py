"""When the kernels serve, and when the primitives must."""

import sysconfig

import pytest
import torch

from bugbook.ops import route


@pytest.fixture
def obstacle(monkeypatch, tmp_path):
    """On a machine that has all that Triton needs, but whose headers are in `tmp_path`."""
    for variable in ("BUGBOOK_TRITON", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(route.importlib.util, "find_spec", lambda name: True)
    monkeypatch.setattr(route.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path)})
    return lambda: route.obstacle.__wrapped__(torch.device("cuda", 0))


def test_a_python_without_its_header_takes_the_primitives(obstacle, tmp_path):
    assert obstacle() == "Triton needs Python.h, and this Python has none"
    (tmp_path / "Python.h").touch()
    assert obstacle() is None


def test_the_header_may_be_on_the_compilers_path(obstacle, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "Python.h").touch()
    monkeypatch.setenv("CPATH", f"{tmp_path / 'missing'}:{tmp_path / 'elsewhere'}")
    assert obstacle() is None
