import os
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import DEVICE, MACHINE

from bugbook.kernels import route

if DEVICE.type == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so set before any is
torch.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("gpu")) and mark.kwargs["missing"]:
        pytest.skip(mark.kwargs["missing"])


@pytest.fixture(autouse=True, scope="session")
def _prepare_the_gpu():
    MACHINE.prepare()


@pytest.fixture
def kernels(monkeypatch):
    """Send the fixes to their kernels, in Triton's interpreter if need be. Yields the launches."""
    if reason := route.triton_obstacle():
        pytest.skip(reason)
    from bugbook.kernels.plans import Launch

    if DEVICE.type == "cpu":
        monkeypatch.setattr(route, "obstacle", lambda device: None)
    elif reason := route.obstacle(DEVICE):
        pytest.skip(reason)
    launches, run = [], Launch.run

    def record(launch, *values):
        launches.append(launch.kernel.fn.__name__)
        run(launch, *values)

    monkeypatch.setattr(Launch, "run", record)
    return launches


@pytest.fixture(params=["primitives", "kernel"])
def either_path(request, monkeypatch):
    """Run a test on each of a fix's two paths."""
    if request.param == "kernel":
        request.getfixturevalue("kernels")
    else:
        monkeypatch.setattr(route, "obstacle", lambda device: "this test asks for the primitives")
    return request.param


@pytest.fixture(autouse=True)
def _keep_signal_handlers():
    """The command line installs its own, and many tests call it in this process."""
    before = {
        number: signal.getsignal(number)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    yield
    for number, handler in before.items():
        signal.signal(number, handler)
