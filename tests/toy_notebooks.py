"""Small notebooks, for the tests of `run` and of the site."""

import base64
import io

import nbformat
from nbformat.v4 import new_code_cell, new_notebook, new_output
from PIL import Image

from bugbook.cli import main


def write(folder, name, *cells):
    folder.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells)), folder / f"{name}.ipynb")


def bug_folder(parent, name, *sources, tags=()):
    """A folder whose notebook has these cells, each with an output that is out of date."""
    cells = [new_code_cell("repeats = 7", metadata={"tags": ["parameters"]})]
    for source in sources:
        stale = {"outputs": [new_output("stream", text="stale")], "execution_count": 1}
        cells.append(new_code_cell(source, metadata={"tags": list(tags)}, **stale))
    write(parent / name, name, *cells)
    (parent / name / "bug.toml").write_text(f'format = 1\nid = "{name}"\ntitle = "{name}"\n')
    return str(parent / name)


def card(records=(), **facts):
    table = {"text/markdown": "| Bug | `a` |\n| :-- | :-- |\n| Trigger | <code>x</code> |"}
    output = new_output("display_data", table, metadata={"bugbook": dict(records, bug=facts)})
    return new_code_cell("book.card()", outputs=[output], execution_count=1)


def figure(colour, tags=()):
    Image.new("RGB", (690, 300), colour).save(png := io.BytesIO(), "PNG")
    output = new_output("display_data", {"image/png": base64.b64encode(png.getvalue()).decode()})
    metadata = {"tags": list(tags), "alt": "A figure"}
    return new_code_cell("draw()", outputs=[output], execution_count=1, metadata=metadata)


def build(source, out=None):
    out = out or source / "site"
    assert main(["site", "--from", str(source), "--out", str(out)]) == 0
    return out
