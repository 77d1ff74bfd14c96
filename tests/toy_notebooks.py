"""Small executed notebooks, for the tests of the site."""

import base64
import io

import nbformat
from nbformat.v4 import new_code_cell, new_notebook, new_output
from PIL import Image

from bugbook.cli import main


def write(folder, name, *cells):
    folder.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells)), folder / f"{name}.ipynb")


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
