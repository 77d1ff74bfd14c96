"""Write a hunt's findings as files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bugbook.core.outputs import OutputFolder
from bugbook.hunt.findings.results import Findings, load_findings

_JSON, _PAGE = "findings.json", "findings.md"


def check(folder: Path, detectors: Iterable[str]) -> None:
    """Raise now if `save` might later have to overwrite a file of the user's."""
    patterns = (f"repros/{_file_stem(detector)}_*.py" for detector in detectors)
    repros = [f"repros/{path.name}" for pattern in patterns for path in folder.glob(pattern)]
    OutputFolder(folder, "hunt", _unlisted).check([_JSON, _PAGE, *repros])


def save(findings: Findings, folder: Path) -> None:
    files = {_JSON: findings.to_json(), _PAGE: findings._repr_markdown_() + "\n"}
    OutputFolder(folder, "hunt", _unlisted).write(files | _repros(findings), remove_others=True)


def _unlisted(folder: Path) -> list[str]:
    """The files that the first release wrote to `folder`, which kept no list of them.

    A findings.json without our page beside it is the user's own, such as a baseline.
    """

    def content(name: str) -> bytes:
        return (folder / name).read_bytes() if (folder / name).is_file() else b""

    if not (content(_JSON) and b"\n| Detector | " in content(_PAGE)):
        return []
    repros = _repros(load_findings(folder / _JSON))
    return [_JSON, _PAGE, *(name for name in repros if content(name) == repros[name].encode())]


def _file_stem(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _repros(findings: Findings) -> dict[str, str]:
    used, repros = Counter[str](), {}
    for finding in findings:
        name = _file_stem(f"{finding.detector}_{finding.op}")
        used[name] += 1
        suffix = f"_{used[name]}" if used[name] > 1 else ""
        repros[f"repros/{name}{suffix}.py"] = finding.repro
    return repros
