"""Make a new workbook, with one example whose history and outputs come from this machine."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import tomlkit
from nbformat.v4 import new_code_cell as code
from nbformat.v4 import new_markdown_cell as prose

from bugbook.catalog import discovery, targets
from bugbook.core.requirements import require_recent_torch
from bugbook.releases import recording
from bugbook.releases.job import Build
from bugbook.releases.matrix import Options, run_matrix
from bugbook.scaffold import folders, templates

_EXAMPLE = Path(__file__).with_name("example")
_WORKFLOW = ".github/workflows/bugbook.yml"
_FILES = {
    "pytest.ini": "[pytest]\naddopts = -p bugbook.pytest_plugin\n",
    ".gitignore": "build/\n__pycache__/\n.ipynb_checkpoints/\n.pytest_cache/\n",
}
_INTRODUCTION = """# Why is the softmax of large logits NaN?

This example shows how the files of a bug work together. `toy.py` stands in for your library. \
Add a bug of your own with `bugbook new repro.py --id my_bug`, and then delete this folder."""
_CAUSE = """## The cause

`toy.softmax` takes the exponential first. In float32 that is infinite from 89 on, and infinity \
divided by infinity is NaN."""
_FIX = """## The fix

Subtract the largest logit first. The repro then runs again, with the function from `fix.py` in \
place of the one that `bug.toml` names."""
_TIME = """## Time and memory

**How much time does the fix cost?** `measure` first checks that the candidates agree, so it gets \
small logits, for which `toy.softmax` is right."""
_MEASURE = """import toy

cost = book.measure(
    {"torch": lambda x: x.softmax(0), "faulty: toy.softmax": toy.softmax, "fix": fix.softmax},
    lambda size: torch.randn(size // 4, device=book.device),  # the size is in bytes
    shrink=16,
)
cost.time()"""
_MEMORY = "**And how much memory?**"
_RELEASES = """## The releases

The notebook fails when its verdict contradicts this record. For your own library, record its \
versions with `bugbook matrix my_bug --package my-library==1.0..1.4 --record`."""


def initialise(out: Path, title: str | None) -> list[str]:
    """Write the workbook in `out`. Returns what the user should know, as lines."""
    require_recent_torch("the notebooks")
    root = folders.checked(out)
    title = templates.checked_title(title, root.name)
    repository = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
    files = {
        discovery.MARKER: tomlkit.dumps({"format": 1, "title": title}),
        _WORKFLOW: _workflow(root.relative_to(repository)),
        **_FILES,
    }
    print("Running the example.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        for name, text in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_text(text, encoding="utf-8")
        example = _add_example(Path(scratch, "bugs"))
        written = folders.publish(Path(scratch), root)
    lines = [
        f"Made the workbook {title!r} in {out}, with the example {example}. In that folder:",
        "  bugbook new repro.py --id my_bug   adds a bug",
        "  bugbook run && bugbook site        executes the notebooks and builds their pages",
        "  bugbook run --update               stores their new outputs in them",
        "  pytest                             checks their stored outputs, with nbval",
    ]
    if _WORKFLOW in written:
        lines.append(f"For CI on GitHub, set BUGBOOK_SOURCE in {_WORKFLOW}.")
        if repository != root:
            lines.append("Then move that file to the same place under the top of your repository.")
    return lines


def _workflow(place: Path) -> str:
    """The CI workflow for a workbook at this place in its repository."""
    template = Path(__file__).with_name("workflow.yml").read_text(encoding="utf-8")
    return template.replace("WORKBOOK_FOLDER", json.dumps(str(place), ensure_ascii=False))


def _add_example(bugs: Path) -> str:
    """Copy the example, record its history and execute its notebook. Returns its id."""
    folder = bugs / discovery.load(_EXAMPLE).id
    folder.mkdir(parents=True)
    for path in filter(Path.is_file, _EXAMPLE.iterdir()):
        shutil.copyfile(path, folder / path.name)
    target = targets.resolve(str(folder))
    recording.record(target, run_matrix([target], [Build()], Options())[0], dry_gpus=0)
    cells = [
        prose(_INTRODUCTION),
        *templates.opening(),
        prose("## The repro"),
        code(f"%%repro\n{target.source.rstrip()}"),
        prose(_CAUSE),
        code("import torch\n\ntorch.tensor([88.0, 89.0]).exp().isinf().tolist()"),
        prose(_FIX),
        code('book.source("fix.py", "softmax")\nbook.run_fix()'),
        code("import fix\n\nfix.softmax(torch.tensor([90.0, 90.0])).tolist()"),
        prose(_TIME),
        code(_MEASURE, metadata={"tags": ["timing"]}),
        prose(_MEMORY),
        code("cost.memory()"),
        prose(_RELEASES),
        code("book.releases()"),
    ]
    if error := templates.execute_in(folder, cells).error:
        raise OSError(f"the example's notebook broke, so nothing was written: {error}")
    return folder.name
