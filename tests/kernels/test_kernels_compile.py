import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("triton", reason="Triton is not installed; it comes with torch's CUDA builds")


@pytest.fixture(scope="module", params=["80", "90"])
def compiled(request):
    """A process of its own, because this one may have defined the kernels for the interpreter."""
    finished = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py"), request.param],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    records = json.loads(finished.stdout)
    assert {launch["target"] for calls in records.values() for launch in calls} == {request.param}
    return records


def test_every_call_compiles_and_launches_on_its_operands_device(compiled):
    for name, launches in compiled.items():
        assert launches, name
        for launch in launches:
            assert launch["cubin_bytes"] > 0, name
            assert launch["guarded_by"] == "meta", name
            assert 0 < launch["programs"] < 2**31, name


def test_offsets_are_wide_exactly_where_they_must_be(compiled):
    for name, launches in compiled.items():
        assert launches[0]["wide"] == name.endswith("huge"), name


@pytest.mark.parametrize("name", ["rsub", "heaviside", "mean", "permute"])
def test_contiguous_input_is_read_sixteen_bytes_at_a_time(compiled, name):
    assert compiled[name][0]["vector_loads"]
    assert compiled[f"{name}, huge"][0]["vector_loads"]


@pytest.mark.parametrize("name", ["mean", "mean, huge", "mean of columns, huge"])
def test_the_mean_needs_at_most_a_mebibyte_of_scratch(compiled, name):
    partial_sums, _ = compiled[name]
    assert partial_sums["output_bytes"] <= 2**20
