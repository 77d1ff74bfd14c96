"""Make a new workbook, with one example whose history and outputs come from this machine."""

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
_RELEASES = """## The releases

The notebook fails when its verdict contradicts this record. For your own library, record its \
versions with `bugbook matrix my_bug --package my-library==1.0..1.4 --record`."""


def initialise(out: Path, title: str | None) -> list[str]:
    """Returns what the user should know, as lines."""
    require_recent_torch("the notebooks")
    root = folders.checked(out)
    title = templates.checked_title(title, root.name)
    bug = discovery.load(_EXAMPLE)
    print("Running the example.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        settings = tomlkit.dumps({"format": 1, "title": title})
        for name, text in {discovery.MARKER: settings, **_FILES}.items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        folder = Path(scratch, "bugs", bug.id)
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
            prose(_RELEASES),
            code("book.releases()"),
        ]
        if error := templates.execute_in(folder, cells).error:
            raise OSError(f"the example's notebook broke, so nothing was written: {error}")
        folders.publish(Path(scratch), root)
    return [
        f"Made the workbook {title!r} in {out}, with the example {bug.id}. In that folder:",
        "  bugbook new repro.py --id my_bug   adds a bug",
        "  bugbook run && bugbook site        executes the notebooks and builds their pages",
        "  pytest                             checks their stored outputs, with nbval",
    ]
