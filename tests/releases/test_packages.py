"""`matrix --package` and `--with`, against an index of toy wheels on this machine."""

import json
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bugbook.cli import main
from bugbook.releases import cache, history
from bugbook.report import strip
from bugbook.verdict.outcome import Verdict

pytest.importorskip("uv", reason="installing needs uv")

from bugbook.releases import wheels

pytestmark = pytest.mark.slow


def wheel(folder, name, version, code="", requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        file.writestr(f"{name}.py", f"__version__ = {version!r}\n{code}")
        file.writestr(
            f"{info}/METADATA", "\n".join(metadata + [f"Requires-Dist: {r}" for r in requires])
        )
        file.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        file.writestr(f"{info}/RECORD", "")


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    for name, value in {"XDG_CACHE_HOME": tmp_path / "cache", "UV_NO_CONFIG": 1}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, folder.as_uri())
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for version in ("2.4.0", "2.5.0"):
        wheel(folder, "torch", version)
        wheel(folder, "vision", f"0{version[1:]}", requires=[f"torch=={version}"])
    for version, total in {"0.9": 2, "1.0.0": 3, "1.0.1": 2}.items():
        wheel(folder, "library", version, f"total = {total}", requires=["torch"])
    return folder


@pytest.fixture
def matrix(index, tmp_path, capsys):
    """On an interpreter that has a toy torch 2.4.0, and on a bug whose script is given."""
    python, uv = tmp_path / "env/bin/python", wheels.find_uv_bin()
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", python, "torch==2.4.0"], check=True)
    (bug := tmp_path / "bug").mkdir()

    def matrix(script, *options, settings="", status=0):
        (bug / "bug.toml").write_text(f'format = 2\nid = "bug"\ntitle = "A bug"\n{settings}')
        (bug / "repro.py").write_text(f"import torch\n{script}")
        assert main(["matrix", str(bug), "--python", str(python), "--json", *options]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)["results"]

    return matrix


CHECK = "import library\nassert library.total == 2"


def test_a_history_of_a_package_keeps_each_version_and_catches_a_regression(matrix, tmp_path):
    (tmp_path / "bug/library.py").write_text("total = 2")  # a checkout, which must not hide them
    matrix(CHECK, "--package", "misspelt", "--record")
    matrix(CHECK, "--package", "library==..1.0.0", "--record")
    matrix(CHECK, "--package", "Library == 1.0.1", "--record")
    record = history.load(tmp_path / "bug")["repro.py"]
    assert [(r.version, r.torch, r.verdict) for r in record.results] == [
        ("0.9", "2.4.0", "absent"),
        ("1.0.0", "2.4.0", "reproduced"),
        ("1.0.1", "2.4.0", "absent"),
    ]
    assert strip.describe(record).startswith("**In library: broke after 0.9, by 1.0.0")
    assert "fixed in 1.0.1" in strip.describe(record)
    assert "pytorch" not in strip.describe(record)
    for version in ("1.1.dev0", "1.0.1+3.gabc", "1.0.1.0"):
        assert record.contradicted_by(Verdict.REPRODUCED, version, "").version == "1.0.1"
    assert not record.contradicted_by(Verdict.REPRODUCED, "0.8", "")
    assert "with --package library" in matrix(CHECK, "--record", status=2)


def test_a_version_comes_from_the_index_though_a_checkout_has_its_number(matrix, tmp_path):
    python = tmp_path / "env/bin/python"
    subprocess.run([wheels.find_uv_bin(), "pip", "install", "-qp", python, "library==1.0.0"])
    next(tmp_path.glob("env/lib/*/site-packages/library.py")).unlink()
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("library.py").write_text("total = 2")
    verdicts = [
        matrix(CHECK, "--package", one)[0]["verdict"] for one in ("library", "library==1.0.0")
    ]
    assert verdicts == ["absent", "reproduced"]


def test_an_added_package_fits_the_release_and_only_what_is_named_is_installed(matrix):
    script = "import vision, library\nprint(vision.__version__)"
    declared = 'packages = ["library"]'
    assert matrix(script, settings=declared)[0]["reason"] == "missing_module"
    assert not cache.environments()
    (result,) = matrix(script, "--with", "vision", settings=declared)
    assert (result["stdout"], result["torch"]) == ("0.4.0\n", "2.4.0"), result["detail"]
    assert not list(cache.root().rglob("torch.py"))
    (result,) = matrix(script, "--with", "vision>=0.5")
    assert (result["verdict"], result["runs"]) == ("cannot-run", 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--with=--index-url=x"], "is not a requirement"),
        (["--with", "torch==2.5.0"], "that is for --torch"),
        (["--package", "library>=1"], "is not NAME==SPEC"),
        (["--package", "library==7"], "no release of library matches"),
        (["--package", "library==1.0.0", "--torch", "2.4.0"], "at most one build"),
    ],
)
def test_bad_usage_is_named(matrix, options, words):
    assert words in matrix(CHECK, *options, status=2)


def test_an_index_without_sizes_is_not_taken_for_free(index):
    cache.packages_folder().mkdir(parents=True)
    assert wheels.download_size(["torch==2.4.0"], "3.11") != 0


@pytest.mark.parametrize("status", [401, 403, 500])
def test_an_index_that_fails_is_not_taken_for_an_empty_one(index, monkeypatch, status):
    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    cache.packages_folder().mkdir(parents=True)
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        with pytest.raises(OSError, match="cannot list"):
            wheels.versions("nonesuch", "3.11")
        with pytest.raises(OSError, match=str(status)):
            wheels.download_size(["nonesuch"], "3.11")
        server.shutdown()
