"""What a pasted script can reach. Every secret, file and server here is the test's own."""

import json
import socket
from pathlib import Path

import pytest

from bugbook import drygpu
from bugbook.catalog import discovery
from bugbook.catalog.records import Repro
from bugbook.cli import main
from bugbook.process import sandbox
from bugbook.verdict.runner import Runner

for needed in ("markdown_it", "pyflakes", "tomlkit"):
    pytest.importorskip(needed, reason=f"reading a report needs {needed}")

pytestmark = pytest.mark.slow
confinable = pytest.mark.skipif(bool(sandbox.obstacle()), reason=str(sandbox.obstacle()))
SECRET = "a secret of the user's"
TOKEN = "hf_" + "a1B2c" * 7


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_SECRET", SECRET)
    (tmp_path / "notes.txt").write_text(SECRET)
    return tmp_path


def triage(capsys, scripts, *options):
    for number, code in enumerate(scripts):
        Path(f"{number}.py").write_text(f"import torch\n{code}\n")
    assert main(["triage", *(f"{n}.py" for n in range(len(scripts))), "--json", *options]) == 0
    return capsys.readouterr().out


@confinable
def test_it_reaches_no_variable_file_or_server_unless_it_is_trusted(home, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        scripts = [
            "import os\nassert print(os.environ['MY_SECRET']) is None",
            f"assert print(open('{home}/notes.txt').read()) is None",
            f"import socket\nassert socket.create_connection({server.getsockname()})",
            f"assert open('{home}/written.txt', 'w')",
        ]
        printed = triage(capsys, [*scripts, "assert open('/written.txt', 'w')"])
        table = json.loads(printed)
        assert {(r["verdict"], r["reason"]) for r in table["results"]} == {
            ("cannot-run", "confined")
        }
        assert all("--trust" in summary["advice"][0] for summary in table["summaries"])
        assert SECRET not in printed
        assert not (home / "written.txt").exists()
        trusted = json.loads(triage(capsys, scripts, "--trust"))
    assert [result["verdict"] for result in trusted["results"]] == ["absent"] * 4


@confinable
def test_no_process_that_it_can_see_has_the_variables():
    code = "import glob\nprint([open(f).read() for f in glob.glob('/proc/[0-9]*/environ')])"
    outcome = Runner().run(Repro(f"{code}\nimport torch", confined=True))
    assert "PATH=" in outcome.stdout
    assert "MY_SECRET" not in outcome.stdout


@confinable
def test_workers_ranks_and_temporary_files_work():
    code = (
        "import torch\ntorch.save(1, '/tmp/one.pt')\ntorch.distributed.init_process_group('gloo')\n"
        "(x,) = torch.utils.data.DataLoader([1.0], num_workers=1)\n"
        "torch.distributed.all_reduce(x)\nassert x == 2\ntorch.distributed.destroy_process_group()"
    )
    outcome = Runner().run(Repro(code, ranks=2, confined=True))
    assert outcome.verdict == "absent", outcome


@confinable
@pytest.mark.skipif(bool(drygpu.obstacle()), reason=str(drygpu.obstacle()))
def test_dry_gpus_work():
    code = "import torch\nassert torch.tensor([1]).cuda().neg().item() == 1"
    outcome = Runner(dry_gpus=1).run(Repro(code, confined=True))
    assert (outcome.verdict, outcome.evidence) == ("reproduced", "dry-gpu"), outcome


@confinable
def test_a_new_folder_stays_confined_and_keeps_no_secret(capsys):
    code = f"import os, torch\ntoken = '{TOKEN}'\nassert 0, (token, os.getenv('MY_SECRET'))"
    Path("paste.md").write_text(
        f"# A wrong sum\n\nWith {TOKEN} it is wrong.\n\n```python\n{code}\n```"
    )
    assert main(["new", "paste.md", "--id", "mine", "--out", "mine"]) == 0
    assert main(["matrix", "mine", "--record"]) == 0
    assert (bug := discovery.load(Path("mine"))).confined
    assert bug.title == "A wrong sum"
    written = "".join([*capsys.readouterr(), *(f.read_text() for f in Path("mine").iterdir())])
    assert "it is wrong" in written
    assert SECRET not in written
    assert TOKEN not in written


def test_a_system_that_cannot_confine_refuses(monkeypatch, capsys):
    monkeypatch.setattr(sandbox, "obstacle", lambda: "bubblewrap (bwrap) is not installed")
    Path("a.py").write_text("import torch\nopen('ran', 'w')")
    for command in (["triage", "a.py"], ["new", "a.py", "--id", "a", "--out", "a"]):
        assert main(command) == 2
        assert "--trust" in capsys.readouterr().err
    outcome = Runner().run(Repro("import torch", confined=True))
    assert (outcome.verdict, "confined = true" in outcome.detail) == ("cannot-run", True)
