"""The fork server, with requests that call a function."""

import os
import sys

import pytest

from bugbook.process.limits import Limits
from bugbook.process.server import server_for

pytestmark = pytest.mark.slow

WORK = """
import multiprocessing, os
from bugbook.process import channel

def name_the_server():
    channel.send("server", pid=os.getppid())

def spawn():
    process = multiprocessing.get_context("spawn").Process(target=int)
    process.start()
    process.join()
    channel.send("spawned", code=process.exitcode)
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "TEST": str(tmp_path)}

    def call(function):
        with server_for(env, ["work"], keep_warm=True) as server:
            request = {"call": f"work:{function}", "arguments": {}}
            (message,) = server.request(request, Limits(waiting_seconds=60))
            assert server.finish_request().returncode == 0
        return message

    return call


def test_a_server_is_used_again_unless_its_channel_has_gone(call, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first = call("name_the_server")
    assert call("name_the_server") == first
    (channel,) = tmp_path.glob("bugbook-channel-*")
    channel.unlink()
    assert call("name_the_server") != first


def test_a_function_can_spawn_a_process(call):
    assert call("spawn")["code"] == 0
