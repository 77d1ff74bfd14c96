"""Every committed notebook is current, and keeps to the pattern in docs/adding-a-bug.md."""

import re
import symtable
from itertools import pairwise

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from packaging.version import Version

from bugbook.catalog import discovery
from bugbook.catalog.targets import scripts_of
from bugbook.notebook import notebooks
from bugbook.notebook.notebooks import code_digest
from bugbook.releases import affected

CHAPTERS = discovery.built_in().chapters()
each_chapter = pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda c: c.id)
each_bug = pytest.mark.parametrize("chapter", [c for c in CHAPTERS if c.bug], ids=lambda c: c.id)
STEPS = ["symptom", "repro", "cause", "fix", "Time and memory", "releases", "same fault today"]


def cells(chapter, kind="code"):
    return [cell for cell in notebooks.read(chapter.notebook).cells if cell.cell_type == kind]


def prose(chapter):
    return "\n".join(cell.source for cell in cells(chapter, "markdown"))


@each_chapter
def test_it_is_whole_current_and_small(chapter):
    notebook = notebooks.read(chapter.notebook)
    assert notebooks.failure(notebook) is None
    assert notebook.metadata.bugbook.code_sha256 == code_digest(notebook), "run `make refresh`"
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in notebook.cells) == 1
    assert chapter.notebook.stat().st_size < 600_000
    assert not re.search(r'File \\"/', chapter.notebook.read_text()), "it shows a local path"


@each_bug
def test_the_repro_cells_are_the_scripts(chapter):
    scripts = {path.read_text().strip(): path.name for path in scripts_of(chapter.bug.folder)}
    magics = [c.source.partition("\n") for c in cells(chapter) if c.source.startswith("%%repro")]
    shown = [scripts.get(body) for _, _, body in magics]
    assert "repro.py" in shown
    assert None not in shown
    assert not any("--torch" in line for line, _, _ in magics), "that would need the network"


@each_bug
def test_it_has_every_step_and_a_current_card(chapter):
    bug = chapter.bug
    headings = re.findall(r"^## (?:The )?(.+)", prose(chapter), re.MULTILINE)
    assert [heading for heading in headings if heading in STEPS] == STEPS
    assert "### Two things to try" in prose(chapter)
    assert re.search(r"github\.com/[^)]+/blob/[0-9a-f]{40}/", prose(chapter)), "link the source"
    assert sum("mechanism" in cell.metadata.get("tags", ()) for cell in cells(chapter)) == 1
    assert all((bug.kind, bug.trigger, bug.devices, bug.status, bug.workaround, bug.keywords))
    if bug.affected:  # which is otherwise derived from the history and [reported]
        assert Version(affected.of(bug).gone_by) < Version("2"), "it must be long settled"
    stored = notebooks.records(notebooks.read(chapter.notebook))["bug"]
    assert stored["releases"] == affected.of(bug).standings, "run `make refresh`"


@each_chapter
def test_two_plots_have_a_question_above_and_an_answer_below(chapter):
    every = notebooks.read(chapter.notebook).cells
    answered = [
        cell
        for above, cell in pairwise(every)
        if re.search(r"\*\*[^*]+\?\*\*", above.source)
        and [next(iter(o.get("data", "?"))) for o in cell.get("outputs", ())][-2:]
        == ["image/png", "text/markdown"]
    ]
    assert len(answered) >= 2


@each_chapter
def test_the_author_draws_the_conclusion_from_each_measured_plot(chapter):
    for cell, below in pairwise(notebooks.read(chapter.notebook).cells):
        if cell.cell_type == "code" and re.search(
            r"\.(time|memory)\((?!gpu_only).*\)$", cell.source
        ):
            assert below.cell_type == "markdown", cell.source
            assert not re.match(r"#|\*\*[^*]+\?\*\*", below.source), cell.source


@each_chapter
def test_no_cell_changes_a_name_that_another_relies_on(chapter):
    """Otherwise a cell that is run again would see a later cell's value."""
    binders, readers = {}, {}
    for number, cell in enumerate(cells(chapter)):
        assert not re.search(r"^del ", cell.source, re.M) or cell.source.startswith("%%")
        scopes = [symtable.symtable(TransformerManager().transform_cell(cell.source), "", "exec")]
        for scope in scopes:
            scopes += scope.get_children()
            for symbol in filter(symtable.Symbol.is_global, scope.get_symbols()):
                if symbol.is_assigned() or symbol.is_imported():
                    binders.setdefault(symbol.get_name(), set()).add(number)
                if symbol.is_referenced():
                    readers.setdefault(symbol.get_name(), set()).add(number)
    shared = [name for name, bound in binders.items() if readers.get(name, bound) - bound]
    assert [name for name in shared if len(binders[name]) > 1] == []


@each_chapter
def test_its_links_to_the_repository_lead_somewhere(chapter):
    links = re.findall(r"\]\((?!https://)([^)#]+)", prose(chapter))
    assert [link for link in links if not (chapter.notebook.parent / link).exists()] == []
