"""When the kernels serve, and when the primitives must."""

import sys
import sysconfig
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from bugbook.bugs.btrifact_empty_info.fix import lu_factor
from bugbook.bugs.heaviside_cpu_scalar.fix import heaviside
from bugbook.bugs.mean_split_reduction.fix import mean
from bugbook.bugs.permute_negative_dims.fix import permute
from bugbook.bugs.rsub_wrong_device.fix import rsub
from bugbook.kernels import route


@pytest.fixture
def obstacle(monkeypatch, tmp_path):
    """On a machine that has all that Triton needs, but whose headers are in `tmp_path`."""
    for variable in ("BUGBOOK_TRITON", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(route.importlib.util, "find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.10.0+git1a2b"))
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


def test_an_old_triton_takes_the_primitives(obstacle):
    sys.modules["triton"].__version__ = "3.0.0"  # torch 2.4's
    assert obstacle() == "the kernels need Triton 3.6 or later, and this is 3.0.0"


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_kernel_takes_only_tensors_that_are_plain_memory(monkeypatch):
    monkeypatch.setattr(route, "obstacle", lambda device: None)
    x, escaped = torch.ones(2, 2), []

    def serves(t):
        return route.can_use_kernel(t.device, {t.dtype}, t)

    torch.func.grad(lambda t: escaped.append(t) or t.sum())(x)
    torch.func.functionalize(lambda t: escaped.append(t) or t.sum())(x)
    assert serves(x)
    assert serves(torch.nn.Parameter(x))
    others = {
        "subclass": x.as_subclass(Subclass),
        "coo": x.to_sparse(),
        "csr": x.to_sparse_csr(),
        "nested": torch.nested.nested_tensor([x, x]),
        "negated": torch._neg_view(x),
        "conjugated": x.cfloat().conj(),
        "batched": torch._add_batch_dim(x, 0, 1),
        "left over from grad": escaped[0],
        "left over from functionalize": escaped[1],
    }
    assert [name for name, t in others.items() if serves(t)] == []
    with forward_ad.dual_level():
        assert not serves(forward_ad.make_dual(x, x.clone()))


def test_a_constant_inside_a_transform(either_path):
    c = torch.arange(4.0, device=DEVICE).view(2, 2)
    gradient = torch.func.grad(lambda t: (t * rsub(c, 1) * permute(c, (1, 0), copy=True)).sum())
    assert torch.equal(gradient(torch.ones_like(c)), (1 - c) * c.T)


def all_five(x):
    return heaviside(x, x), lu_factor(x).LU, rsub(x, 1), mean(x), permute(x, (-1, 0), copy=True)


def test_the_compiler_gets_the_primitives_in_one_graph(kernels):
    x = torch.eye(2, device=DEVICE)
    got = torch.compile(all_five, backend="eager", fullgraph=True)(x)
    assert kernels == []
    torch.testing.assert_close(got, all_five(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trace",
    [lambda x: torch.jit.trace(all_five, x, check_trace=False), make_fx(all_five)],
    ids=["jit", "make_fx"],
)
def test_a_trace_holds_all_of_the_work(either_path, trace):
    traced = trace(torch.eye(2, device=DEVICE))
    x = torch.tensor([[-1.0, 5.0], [3.0, 0.0]], device=DEVICE)
    torch.testing.assert_close(traced(x), all_five(x))
