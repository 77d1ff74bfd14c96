"""`bugbook site`, by the files that it writes. tests/browser opens them in Chromium."""

import base64
import io
import json
import re
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image
from toy_notebooks import build, card, figure, write

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.hunt.findings.faults import faults_in, stored_hunt
from bugbook.notebook import results
from bugbook.report.card import facts

pytestmark = pytest.mark.slow

NOTEBOOKS = discovery.PACKAGE.parents[1] / "notebooks"


def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def texts(page, selector):
    return [" ".join(tag.get_text().split()) for tag in page.select(selector)]


def files_in(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_the_site_is_whole_and_needs_no_network(tmp_path):
    pages = {path.name: read(path) for path in build(NOTEBOOKS, tmp_path).glob("*.html")}
    index, bugs = pages["index.html"], discovery.built_in().all_bugs()
    assert {a["href"] for a in index.select(".index a")} == {
        f"{chapter.id}.html" for chapter in discovery.built_in().chapters()
    }
    assert texts(index, ".index h2")[0].startswith("Silently spoils training")
    assert len(index.select(".index li:has(.run):has(img)")) == len(bugs)
    anchors = [f"#{fault.review.id}" for fault in faults_in(stored_hunt())]
    assert [a["href"] for a in pages["findings.html"].select(".side a.h3")] == anchors
    entries = json.loads(index.select_one("#entries").extract().string)
    real = [fault.review.id for fault in faults_in(stored_hunt()) if fault.review.fault]
    searched = [entry["file"] for entry in entries if entry["group"] == "findings"]
    assert searched == [f"findings.html#{name}" for name in real]
    docs = {a["href"] for a in pages["docs.html"].select("main a")}
    assert docs >= {"findings.html", "docs-audit.md.html", "docs-fixes.md.html"}
    for bug in bugs:
        page, fix = pages[f"{bug.id}.html"], (bug.folder / "fix.py").read_text()
        assert pages[page.find("a", string="Read fix.py")["href"]].pre.get_text() == fix
        for button in page("button", string="Copy all of fix.py"):
            assert button["data-text"] == fix
    scripts = pages["findings.html"].select(".highlight:has(.kn)")
    assert len(scripts) >= len(real)
    assert all(script.parent.select_one(".copy") for script in scripts)
    assert "no maintainer has confirmed" in pages["findings.html"].get_text()
    for name, page in pages.items():
        assert texts(page, "header nav a")[1:] == ["Bugs", "Findings", "Docs"]
        assert [script.attrs for script in page("script")] == [{}]
        assert all(img["src"].startswith("data:") and img["alt"] for img in page("img"))
        for link in page("a", href=re.compile("^(?!https?://|data:)")):
            file, _, fragment = map(unquote, link["href"].partition("#"))
            assert (tmp_path / (file or name)).is_file(), (name, link)
            if fragment and not file.endswith(".md.html"):
                assert pages[file or name].find(id=fragment), (name, link)


def test_bugs_are_grouped_by_kind_and_other_notebooks_go_last(tmp_path):
    write(tmp_path, "a", new_markdown_cell("# A guide"))
    for name, kind in {"b": "", "c": "Wrong", "d": "Slow", "e": "Wrong"}.items():
        write(tmp_path, name, card(title=name, kind=kind))
    index = read(build(tmp_path) / "index.html")
    assert [texts(group, "h2, h3") for group in index.select(".index")] == [
        ["b"],
        ["Wrong 2", "c", "e"],
        ["Slow 1", "d"],
        ["More notebooks 1", "A guide"],
    ]
    assert not index.select("dt, img, select")


def test_live_bugs_lead_by_harm_and_only_the_newest_release_clears_one(tmp_path):
    gone, back = {"2.9.0": "seen", "2.10.0": "absent"}, {"2.9.0": "absent", "2.10.0": "seen"}
    write(tmp_path, "a", card(title="a", kind="Silently spoils training", releases=gone))
    write(tmp_path, "b", card(title="b", kind="Crashes", status="fixed", releases=back))
    write(tmp_path, "c", card(title="c", kind="Silently spoils training", releases=back))
    write(tmp_path, "d", card(title="d", kind="Crashes", status="fixed"))
    index = read(build(tmp_path) / "index.html")
    assert [texts(group, "h2, h3") for group in index.select(".index")] == [
        ["Silently spoils training 1", "c"],
        ["Crashes 1", "b"],
        ["Fixed upstream 2", "a", "d"],
    ]


def test_formulas_are_rendered_but_not_prices_code_or_bad_tex(tmp_path):
    prose = "$x^2$ for <b>a &lt; b</b>\n\n$5 and $6\n\n`$a$`\n\n$x^$\n\n$$\n\\frac{a}{b}\n$$"
    write(tmp_path, "a", new_markdown_cell(prose))
    page = read(build(tmp_path) / "a.html")
    assert texts(page, ".cell p") == ["x2 for a < b", "$5 and $6", "$a$", "$x^$", "ab"]
    assert texts(page, "[display=inline] msup, [display=block] mfrac") == ["x2", "ab"]


def test_the_harness_is_folded_and_the_experiment_and_outputs_are_not(tmp_path):
    def cell(source, *tags):
        outputs = [new_output("stream", text="shown")]
        return new_code_cell(source, outputs=outputs, execution_count=1, metadata={"tags": [*tags]})

    cells = cell("x = 1\n\nbook.plot(\n x)"), cell("cost.time()"), cell("y = 2", "timing")
    write(tmp_path, "a", *cells, cell("print(book.device)"))
    page = read(build(tmp_path) / "a.html")
    assert texts(page, ".setup pre") == ["book.plot( x)", "cost.time()", "y = 2"]
    assert texts(page, ".cell > .input") == ["x = 1", "print(book.device)"]
    assert texts(page, ".cell > .output_wrapper") == ["shown"] * 4


def test_the_picture_is_the_mechanism_or_else_the_first_figure(tmp_path):
    write(tmp_path, "a", figure("red"), figure("blue", tags=["mechanism"]))
    write(tmp_path, "b", figure("red"), figure("blue"))
    sources = [img["src"] for img in read(build(tmp_path) / "index.html").select(".index img")]
    pictures = [Image.open(io.BytesIO(base64.b64decode(src.split(",")[1]))) for src in sources]
    assert [its.convert("RGB").getpixel((9, 9)) for its in pictures] == [
        (0, 0, 255),
        (255, 0, 0),
    ]


def test_cannot_run_gives_its_reason_and_a_dry_verdict_leads(tmp_path):
    records = {
        "repro": {"verdict": "cannot-run", "evidence": "real"},
        "why": "no GPU is available",
        "dry_repro": {"verdict": "reproduced"},
    }
    write(tmp_path, "a", card(records, title="a"))
    assert texts(read(build(tmp_path) / "index.html"), ".run dd > span") == [
        "reproduced evidence: dry-gpu",
        "cannot-run no GPU is available",
    ]


def test_a_notebook_with_no_card_takes_its_facts_from_the_bug(tmp_path):
    bug = discovery.built_in().all_bugs()[0]
    write(tmp_path, bug.id, new_code_cell("1"))
    index = read(build(tmp_path) / "index.html")
    assert texts(index, ".index h3, .facts dd") == [bug.title, facts(bug)["affected"], bug.status]


def test_a_card_keeps_the_facts_that_it_stored_however_few(tmp_path):
    bug = discovery.built_in().all_bugs()[0]
    write(tmp_path, bug.id, card(title="Then", fault="A cause.", affected="as it ran"))
    shown = texts(read(build(tmp_path) / "index.html"), ".index :is(h3, p:not([hidden]), dd)")
    assert shown == ["Then", "A cause.", "as it ran"]


def test_a_file_of_a_bug_or_the_docs_gets_a_page_and_any_other_link_becomes_text(tmp_path):
    book = tmp_path / "book"
    (book / "docs").mkdir(parents=True)
    (book / "bugbook.toml").write_text('format = 1\ntitle = "Mine"')
    (book / "docs/a.md").write_text("## A part\n[code](../b/fix.py) [back](../notebooks/one.ipynb)")
    (book / "b").mkdir()
    private = ["b/.hidden.py", "../outside.py", "settings.py", "notes.md", "docs/conf.py"]
    for name in ("b/bug.toml", "b/fix.py", *private):
        (book / name).write_text("x = '<b>'")
    (book / "b/link.py").symlink_to(book / "settings.py")
    targets = ["index.ipynb#The-cause", "../docs/a.md#a-part", "gone.ipynb", "../gone.md"]
    targets += [f"../{name}" for name in (*private, "b/link.py")]
    write(book / "notebooks", "one", new_markdown_cell(" ".join(f"[x]({to})" for to in targets)))
    write(book / "notebooks", "index", new_markdown_cell("## The cause"))
    site = build(book / "notebooks")

    def links(name):
        return [a["href"] for a in read(site / name).select(".cell a")]

    assert links("one.html") == ["index-notebook.html#the-cause", "docs-a.md.html#a-part"]
    assert texts(read(site / "one.html"), ".cell") == [" ".join("x" * len(targets))]
    assert links("docs-a.md.html") == ["b-fix.py.html", "one.html"]
    assert read(site / "docs-a.md.html").find(id="a-part")
    assert texts(read(site / "b-fix.py.html"), "pre") == ["x = '<b>'"]


def test_no_page_and_no_download_has_a_token(tmp_path):
    secret = "Ab1" * 12
    token = "hf" + "_" + secret
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text(f"Use {token}.")
    coloured = f"api_key\x1b[39m=\x1b[33m'{secret}'"
    outputs = [
        new_output("stream", text=token),
        new_output("error", ename="E", evalue=token, traceback=[coloured]),
    ]
    cells = [new_markdown_cell("[a](docs/a.md)"), new_code_cell(f"f('{token}')", outputs=outputs)]
    write(tmp_path, "a", card(title=token), *cells)
    results.store(tmp_path, results.RunResult("a", "failed", token))
    pages = files_in(build(tmp_path))
    address = read(tmp_path / "site/a.html").select_one("a[download]")["href"]
    for content in (*pages.values(), download := base64.b64decode(address.partition(",")[2])):
        assert secret.encode() not in content
    assert nbformat.reads(download.decode(), 4).cells[2].source == "f('REDACTED')"
    assert b"Use REDACTED." in pages["docs-a.md.html"]


def test_the_repro_is_highlighted_as_python_in_both_forms(tmp_path):
    shown = new_output("display_data", {"text/markdown": "```python\nimport torch\n```"})
    old = new_code_cell("book.show_repro()", outputs=[shown])
    write(tmp_path, "a", new_code_cell(""), new_code_cell("%%repro --torch 2\nimport torch"), old)
    page = read(build(tmp_path) / "a.html")
    assert texts(page, ".repro pre") == ["import torch"] * 2
    assert texts(page, ".repro .kn") == ["import"] * 2
    assert texts(page, ".bar span") == ["%%repro --torch 2", ""]


def test_building_again_removes_only_its_own_stale_files(tmp_path):
    for name in ("kept", "gone", "edited"):
        write(tmp_path, name, new_markdown_cell(name))
    sources = files_in(tmp_path)
    build(tmp_path, tmp_path)
    assert files_in(tmp_path).items() >= sources.items()
    (tmp_path / "my-copy.html").write_bytes((tmp_path / "gone.html").read_bytes())
    with (tmp_path / "edited.html").open("a") as page:
        page.write("my notes")
    for name in ("gone", "edited"):
        (tmp_path / f"{name}.ipynb").unlink()
    assert set(files_in(build(tmp_path, tmp_path))) == {
        *("index.html", "kept.html", "kept.ipynb"),
        *("my-copy.html", "edited.html"),
    }


def test_a_file_of_the_users_is_not_overwritten(tmp_path, capsys):
    write(tmp_path, "a")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 2
    assert "is not bugbook's" in capsys.readouterr().err
    assert files_in(tmp_path / "site") == {"index.html": b"mine"}


def test_an_edited_page_is_not_overwritten(tmp_path, capsys):
    write(tmp_path, "a")
    with (build(tmp_path) / "a.html").open("a") as page:
        page.write("my notes")
    before = files_in(tmp_path)
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 2
    assert "a.html has been edited" in capsys.readouterr().err
    assert files_in(tmp_path) == before


def test_a_dead_kernel_and_an_error_are_shown_in_their_cell(tmp_path):
    endings = {"dies": "import os; os.abort()", "raises": "1 / 0"}
    for name, source in endings.items():
        write(tmp_path / name, name, *map(new_code_cell, ("1", source, "3")))
        (tmp_path / name / "bug.toml").write_text(f'format = 1\nid = "{name}"\ntitle = "t"')
    run = tmp_path / "run"
    assert main(["run", *(str(tmp_path / name) for name in endings), "--out", str(run)]) == 1
    errors = {name: result.error for name, result in results.load(run).items()}
    assert errors["dies"].startswith("cell 2 of 3 did not finish: the kernel died")
    assert errors["raises"].startswith("cell 2 of 3 raised ZeroDivisionError")
    site = build(run)
    for name, source in endings.items():
        page = read(site / f"{name}.html")
        assert texts(page, ".failure:has([href='#stopped-here'])")[0].count(errors[name]) == 1
        assert texts(page, "#stopped-here .input") == [source]
        assert "encountered" not in page.get_text()


@pytest.mark.parametrize("change", ["outputs", "source", "execution_count", "unknown"])
def test_the_site_takes_a_cell_with_a_key_more_or_less(tmp_path, change):
    notebook = new_notebook(cells=[new_code_cell("1")])
    if notebook.cells[0].pop(change, ...) is ...:
        notebook.cells[0][change] = 1
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 0


def test_the_site_shows_a_failed_notebook_as_failed(tmp_path):
    nbformat.write(new_notebook(cells=[new_code_cell("1")]), tmp_path / "index.ipynb")
    results.store(tmp_path, results.RunResult("index", "failed", "<b>stopped</b>"))
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 0
    for name in ("index.html", "index-notebook.html"):
        assert "&lt;b&gt;stopped" in (tmp_path / "site" / name).read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "there are no notebooks"),
        ({"a.ipynb": "{"}, "is not a readable notebook"),
        ({"a.ipynb": "[]"}, "is not a readable notebook"),
        ({"a.ipynb": "", "results.json": '{"format": 2}'}, "format 2 is not 1"),
        ({"a.ipynb": "", "results.json": "[1]"}, "is damaged"),
    ],
)
def test_the_site_refuses_bad_input(tmp_path, capsys, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["site", "--from", str(tmp_path), "--out", str(tmp_path / "site")]) == 2
    assert message in capsys.readouterr().err
