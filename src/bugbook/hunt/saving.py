"""Write a hunt's report as files."""

import re
from collections import Counter
from pathlib import Path

from bugbook.files import prepare_folder, write_whole
from bugbook.hunt.display import as_markdown
from bugbook.hunt.records import Report


def save(report: Report, folder: Path) -> None:
    write_whole(folder / "findings.json", report.to_json())
    write_whole(folder / "findings.md", as_markdown(report) + "\n")
    used = Counter[str]()
    for finding in report:
        prepare_folder(folder / "repros")
        name = re.sub(r"\W", "_", f"{finding.detector}_{finding.op}")
        used[name] += 1
        suffix = f"_{used[name]}" if used[name] > 1 else ""
        write_whole(folder / "repros" / f"{name}{suffix}.py", finding.repro)
