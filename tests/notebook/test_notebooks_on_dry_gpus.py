"""Every notebook's CUDA path, executed once with papermill. `make test-dry` runs these."""

import re
from functools import cache

import pytest

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.core import host, markup
from bugbook.notebook import notebooks, results
from tools.gpu import steps

CHAPTERS = {chapter.id: chapter for chapter in discovery.built_in().chapters()}
pytestmark = [
    pytest.mark.gpu(missing=None if drygpu.active() else "make test-dry runs these"),
    pytest.mark.parametrize("name", CHAPTERS),
]
every_step = cache(steps.every_step)
SCALARS = 4096  # bytes: more than work leaves on a device where it did not run


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    tests = [item for item in request.session.items if item.path == request.path]
    names = dict.fromkeys(item.callspec.params["name"] for item in tests)
    main(["run", *names, f"--dry-gpus={drygpu.inherited()}", f"--out={out}"])
    assert main(["site", f"--from={out}", f"--out={out / 'site'}"]) == 0
    return out


@pytest.fixture
def executed(folder, name):
    result = results.load(folder)[name]
    if result.status == "skipped":
        pytest.skip(result.error)
    assert result.error is None
    return notebooks.read(folder / f"{name}.ipynb")


def test_it_gives_its_stored_outputs(executed, name):
    assert notebooks.difference(notebooks.read(CHAPTERS[name].notebook), executed) is None


def test_each_plot_of_gpu_work_shows_gpu_memory(executed):
    for plot in notebooks.plots(executed):
        curves = plot.get("points", {}).values()
        peaks = [point["peak_bytes"] for points in curves for point in points]
        if plot.get("unit") == "bytes":
            peaks = list(plot["peaks"].values())
        if plot.get("on_gpu") and peaks:
            assert max(peaks) > SCALARS


def test_each_result_names_the_hardware_that_did_its_work(executed):
    for plot in notebooks.plots(executed):
        if words := plot.get("hardware") or plot.get("evidence"):
            assert plot["on_gpu"] <= ("a dry GPU" in words)
            assert re.search(f"{re.escape(host.processor_name())}|Recorded|reenacted", words)
    outputs = (output for cell in notebooks.code_cells(executed) for output in cell.outputs)
    for text in (output.get("data", {}).get("text/markdown", "") for output in outputs):
        if re.search("[Ee]vidence: real", text):
            assert re.search(f"{re.escape(markup.escape(host.processor_name()))}|CPU|ecorded", text)


def test_make_gpu_runs_it_if_it_has_gpu_work(executed, name):
    bug = CHAPTERS[name].bug
    (step,) = steps.named(f"refresh-{name}", every_step())
    assert step.by_default or not (notebooks.shows_gpu_work(executed) or (bug and bug.gpus))
