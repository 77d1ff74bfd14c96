"""Write a hunt's findings as files."""

import re
from collections import Counter
from pathlib import Path

from bugbook.core import stored
from bugbook.core.files import prepare_folder, write_whole
from bugbook.hunt.findings.report import Findings, load_findings


def earlier(folder: Path) -> Findings | None:
    """What `save` would replace. A file that it could not have written is refused."""
    path = folder / "findings.json"
    return load_findings(path) if path.exists() else None


def save(findings: Findings, folder: Path) -> None:
    with stored.locked(folder):
        for path, source in _repros(earlier(folder), folder).items():
            if path.is_file() and path.read_bytes() == source.encode():  # unless it was edited
                path.unlink()
        write_whole(folder / "findings.json", findings.to_json())
        write_whole(folder / "findings.md", findings._repr_markdown_() + "\n")
        for path, source in _repros(findings, folder).items():
            prepare_folder(path.parent)
            write_whole(path, source)


def _repros(findings: Findings | None, folder: Path) -> dict[Path, str]:
    used, repros = Counter[str](), {}
    for finding in findings or ():
        name = re.sub(r"\W", "_", f"{finding.detector}_{finding.op}")
        used[name] += 1
        suffix = f"_{used[name]}" if used[name] > 1 else ""
        repros[folder / "repros" / f"{name}{suffix}.py"] = finding.repro
    return repros
