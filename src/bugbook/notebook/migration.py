"""Bring the code of a notebook that an earlier bugbook wrote up to date, in memory."""

import re

from nbformat import NotebookNode

from bugbook.notebook import notebooks

# Each import that is gone, the one that takes its place, and any other edits that go with it.
_MOVED: list[tuple[str, str, dict[str, str]]] = [
    (
        "from bugbook.reporting.notebook import Report",
        "from bugbook import Workbook as Report",
        # Report's run_repro() showed the time and memory too.
        {r"^( *)(\w+)\.run_repro\(\)( *#.*)?$": r"\g<0>\n\1\2.usage()"},
    ),
    ("from bugbook.errors import", "from bugbook import", {}),
    (
        "from bugbook.report.workbook import choose_machine",
        "from bugbook.report.notebook import choose_machine",
        {},
    ),
    (
        "from bugbook.bugs.matmul_broadcast_memory.product import",
        "from bugbook.bugs.matmul_broadcast_memory.fix import",
        {r'\.source\("product\.py"': '.source("fix.py"'},
    ),
    (
        "from bugbook.bugs.sort_radix_overflow.radix import",
        "from bugbook.bugs.sort_radix_overflow.fix import",
        {r'\.source\("radix\.py"': '.source("fix.py"'},
    ),
]


def migrate(notebook: NotebookNode) -> None:
    cells = notebooks.code_cells(notebook)
    for old, new, edits in _MOVED:
        old_import = rf"^{re.escape(old)}\b"
        if not any(re.search(old_import, cell.source, re.MULTILINE) for cell in cells):
            continue
        for pattern, replacement in {old_import: new, **edits}.items():
            for cell in cells:
                cell.source = re.sub(pattern, replacement, cell.source, flags=re.MULTILINE)
