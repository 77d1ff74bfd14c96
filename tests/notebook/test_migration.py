"""The edits that bring an earlier bugbook's notebooks up to date. tests/released runs one."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from bugbook.notebook.migration import migrate


def migrated(*sources):
    notebook = new_notebook(cells=list(map(new_code_cell, sources)))
    migrate(notebook)
    return [cell.source for cell in notebook.cells]


@pytest.mark.parametrize(
    "line",
    [
        "from bugbook.reporting.notebook import Report",
        "from bugbook.errors import UsageError",
        "from bugbook.report.workbook import choose_machine",
        "from bugbook.bugs.matmul_broadcast_memory.product import operands_for_bmm",
        "from bugbook.bugs.sort_radix_overflow.radix import one_pass, running_starts",
    ],
)
def test_a_moved_import_still_binds_its_name(line):
    exec(*migrated(line), scope := {})
    assert line.split()[-1] in scope


def test_a_report_goes_on_showing_its_usage_once():
    cells = migrated(
        "from bugbook.reporting.notebook import Report",
        "if True:\n    report.run_repro()  # here\nreport.run_repro(dry_gpus=1)",
    )
    assert cells[1] == (
        "if True:\n    report.run_repro()  # here\n    report.usage()\nreport.run_repro(dry_gpus=1)"
    )
    assert migrated(*cells) == cells


def test_a_notebook_without_the_old_import_is_left_alone():
    cells = ["# from bugbook.reporting.notebook import Report", "book.run_repro()"]
    assert migrated(*cells) == cells
