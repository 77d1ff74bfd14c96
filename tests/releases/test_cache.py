"""The cache, with the download replaced. tests/downloads downloads for real."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from toy_torch import make_python

from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.releases import cache, environments, index, recipe
from bugbook.releases.environments import NoBuild, Unavailable, provide

MB = 10**6


class Indexes:
    """Each environment has 1 MB of its own, and links to a package of 1 MB that all share."""

    def __init__(self):
        self.offers = {"conda-forge": ["2.0.0", "2.1.0", "2.3.0"], "PyPI": ["1.0.0", "2.1.0"]}
        self.asked = []
        self.midway = lambda: None

    def __call__(self, module, *arguments, seconds):
        self.asked.append(arguments)
        if not self.offers:
            raise Unavailable("no network")
        (self.install if module == "install" else self.list)(*arguments)

    def list(self, source):
        cache.store_list(source, self.offers[source])

    def install(self, release, source):
        if release not in self.offers[source]:
            raise NoBuild(f"{source} lacks it")
        folder = cache.folder_of(release, source)
        make_python(folder, release)
        (code := folder / "prefix/lib/python3.11/site-packages/torch").mkdir(parents=True)
        (code / "nn.py").write_text("class Module: ...")
        self.midway()
        (package := cache.packages_folder() / "mkl").mkdir(parents=True, exist_ok=True)
        for path in (package / "mkl.so", folder / "mkl.so", folder / "torch.so"):
            path.write_bytes(bytes(MB))
        cache.mark_ready(folder, release, source, f"{source} toy", ["mkl"])


@pytest.fixture(autouse=True)
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv(cache.LIMIT_VARIABLE, raising=False)
    assert cache.root().is_relative_to(tmp_path)
    indexes = Indexes()
    for module in (environments, index):
        monkeypatch.setattr(module, "run_download", indexes)
    return indexes


def get(release, cuda=False):
    with provide(release, cuda) as environment:
        return environment.build


def held():
    return [entry.release for entry in cache.environments()]


def test_conda_forge_is_for_the_cpu_and_pypi_for_cuda_or_in_its_place():
    assert [get("2.1.0", cuda=True), get("2.1.0"), get("1.0.0")] == [
        "PyPI toy",
        "conda-forge toy",
        "PyPI toy",
    ]


def test_once_filled_it_asks_nobody(indexes):
    wanted = [("2.1.0", False), ("1.0.0", False), ("1.0.0", True)]
    builds = [get(*pair) for pair in wanted]
    indexes.asked.clear()
    assert [get(*pair) for pair in wanted] == builds
    assert indexes.asked == []


def test_a_wheel_serves_the_cpu_at_once_when_conda_forge_lists_no_such_release(indexes):
    index.published(), get("1.0.0", cuda=True)
    indexes.asked.clear()
    assert (get("1.0.0"), indexes.asked) == ("PyPI toy", [])


def test_a_release_that_cannot_be_had_is_cannot_run_and_is_tried_once(indexes, tmp_path, capsys):
    (script := tmp_path / "a.py").write_text("import torch\nassert torch")
    arguments = ["--torch", "0.3.1,2.0.0", "--runs", "3", "--jobs", "1", "--json"]
    assert main(["matrix", str(script), *arguments]) == 0
    lost, ran = json.loads(capsys.readouterr().out)["results"]
    assert (lost["torch"], lost["verdict"], lost["runs"]) == ("0.3.1", "cannot-run", 0)
    assert lost["detail"] == "conda-forge lacks it; PyPI lacks it"
    assert (ran["verdict"], ran["build"], ran["runs"]) == ("absent", "conda-forge toy", 3)
    assert len(indexes.asked) == 3


def test_an_interrupted_install_is_removed_and_done_again(indexes):
    def interrupt():
        raise KeyboardInterrupt

    indexes.midway = interrupt
    with pytest.raises(KeyboardInterrupt):
        get("2.0.0")
    assert not cache.folder_of("2.0.0", "conda-forge").exists()
    indexes.midway = lambda: None
    assert get("2.0.0") == "conda-forge toy"


@pytest.mark.parametrize("marker", [None, "", '{"format": 1}'])
def test_what_a_killed_install_left_is_not_used(indexes, marker):
    for release in ("2.0.0", "2.3.0"):
        make_python(folder := cache.folder_of(release, "conda-forge"))
        if marker is not None:
            (folder / cache.READY).write_text(marker)
    get("2.0.0")
    assert indexes.asked == [("2.0.0", "conda-forge")]
    assert not folder.exists()


def test_an_environment_of_the_first_bugbook_is_removed_by_the_next_install(indexes):
    get("2.0.0"), get("2.1.0")
    for marker in cache.root().rglob(cache.READY):
        table = json.loads(marker.read_text())
        del table["torch_bytes"]
        marker.write_text(json.dumps(table))
    assert main(["cache"]) == 0
    assert get("2.0.0") == "conda-forge toy"
    assert len(indexes.asked) == 3
    assert [path.name for path in cache.root().glob("environments/*")] == ["2.0.0-conda-forge"]


def test_a_damaged_release_is_installed_anew(indexes):
    get("2.0.0")
    (code,) = cache.root().rglob("nn.py")
    code.write_text("class Mod")
    get("2.0.0")
    assert (code.read_text(), len(indexes.asked)) == ("class Module: ...", 2)


def test_a_passing_failure_of_conda_forge_is_not_for_good(indexes, monkeypatch):
    def fail_once():
        indexes.midway = lambda: None
        raise Unavailable("timed out")

    indexes.midway = fail_once
    assert get("2.1.0") == get("2.1.0") == "PyPI toy"
    monkeypatch.setattr(environments, "_TEMPORARY_SECONDS", -1)
    assert get("2.1.0") == "conda-forge toy"


def test_two_runs_at_once_install_once(indexes):
    indexes.midway = lambda: time.sleep(0.3)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get, ["2.0.0"] * 4)) == {"conda-forge toy"}
    assert len(indexes.asked) == 1


def test_the_least_recently_used_leaves_and_shared_packages_count_once(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0035")
    get("2.0.0"), get("2.1.0")
    assert cache.total_size(cache.environments()) // MB == 3
    os.utime(cache.folder_of("2.1.0", "conda-forge") / cache.READY, (0, 0))
    get("2.3.0")
    assert held() == ["2.0.0", "2.3.0"]


def test_an_environment_in_use_is_never_removed(monkeypatch, capsys):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.001")
    with provide("2.0.0", cuda=False):
        get("2.1.0")
        assert main(["cache", "clear"]) == 1
        assert held() == ["2.0.0"]
    assert "2.0.0-conda-forge is in use" in capsys.readouterr().err


def test_list_and_clear(capsys):
    get("2.0.0"), get("2.1.0"), get("1.0.0")
    assert main(["cache", "clear", "--torch", "2.1"]) == 0
    assert main(["cache", "clear", "--torch", "2.1.0"]) == 2
    capsys.readouterr()
    main(["cache", "--json"])
    listed = json.loads(capsys.readouterr().out)["environments"]
    assert [entry["torch"] for entry in listed] == ["1.0.0", "2.0.0"]
    main(["cache", "list"])
    assert "3 MB of 50.0 GB" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert not any(path.stat().st_size for path in cache.root().rglob("*") if path.is_file())


def test_another_format_is_named_and_can_be_cleared():
    get("2.0.0")
    (cache.folder_of("2.0.0", "conda-forge") / cache.READY).write_text('{"format": 2}')
    with pytest.raises(UsageError, match="format 2 is not 1"):
        get("2.0.0")
    assert main(["cache", "clear"]) == 0
    assert held() == []


@pytest.mark.parametrize("text", ["0", "-1", "lots", "nan", "inf"])
def test_a_bad_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, text)
    with pytest.raises(UsageError, match=cache.LIMIT_VARIABLE):
        cache.limit()


def test_the_list_of_releases_is_kept_and_outlives_the_network(indexes, monkeypatch, capsys):
    everything = ["1.0.0", "2.0.0", "2.1.0", "2.3.0"]
    assert index.published() == index.published() == everything
    assert len(indexes.asked) == 2
    indexes.offers = {}
    monkeypatch.setattr(index, "FRESH_SECONDS", -1)
    assert index.published() == everything
    assert "Using its last answer" in capsys.readouterr().err


def test_with_no_list_and_no_network_the_cache_is_the_list(indexes):
    offers, indexes.offers = indexes.offers, {}
    with pytest.raises(ConnectionError, match="cannot list the releases"):
        index.published()
    indexes.offers = offers
    get("2.0.0")
    indexes.offers = {}
    assert index.published() == ["2.0.0"]


def test_each_release_gets_a_python_of_its_time():
    offered = [(3, minor) for minor in (6, 7, 10, 11, 13)]
    best = {r: recipe.rank_pythons(r, offered)[0] for r in ("1.0.0", "2.0.0", "2.14.1")}
    assert best == {"1.0.0": (3, 7), "2.0.0": (3, 10), "2.14.1": (3, 11)}
    assert recipe.rank_pythons("1.9.1", [(3, 6)]) == []
