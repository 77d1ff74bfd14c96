"""results.json: how each notebook's latest run in a folder ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from bugbook.core import stored
from bugbook.core.locks import locked
from bugbook.core.outputs import OutputFolder
from bugbook.notebook import notebooks
from bugbook.verdict.outcome import PASSED

NAME = "results.json"


@dataclass(frozen=True)
class RunResult:
    id: str
    status: str  # "ok", "failed" or "skipped": of the notebook, whatever the verdict
    error: str | None = None
    verdict: str | None = None  # this and the next four are the repro's
    evidence: str | None = None
    symptom: str | None = None
    detail: str | None = None
    torch: str | None = None
    dry_verdict: str | None = None  # where the notebook tried dry GPUs as well
    reenactment: str | None = None  # its verdict
    hardware: str | None = None
    seconds: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)


def of_notebook(name: str, notebook: NotebookNode, error: str | None = None) -> RunResult:
    records, error = notebooks.records(notebook), error or notebooks.failure(notebook)
    skipped = notebooks.why_unsupported(notebook)
    return RunResult(
        name,
        "skipped" if skipped else "failed" if error else "ok",
        skipped or error,
        **records.get("repro", {}),
        dry_verdict=records.get("dry_repro", {}).get("verdict"),
        reenactment=records.get("reenactment", {}).get("verdict"),
        hardware=records.get("hardware"),
    )


@dataclass(frozen=True)
class _File:
    results: list[RunResult]


def load(folder: Path) -> dict[str, RunResult]:
    if not (folder / NAME).exists():
        return {}
    advice = "It is not bugbook's, or is damaged. Move it away, or choose another folder."
    return {
        result.id: result for result in stored.read(folder / NAME, _File, advice=advice).results
    }


def store(folder: Path, result: RunResult) -> None:
    """The results of the other notebooks are kept, and so are keys that the user has added."""
    with locked(folder):
        table = stored.read(folder / NAME, stored.Table) if load(folder) else {"results": []}
        entries = {entry["id"]: entry for entry in table["results"]}
        entries[result.id] = entries.get(result.id, {}) | vars(result)
        stored.write(folder / NAME, table | {"results": list(entries.values())})


def output_folder(path: Path) -> OutputFolder:
    names = [f"{name}.ipynb" for name in load(path)]  # which refuses a foreign results.json
    return OutputFolder(path, "run", lambda path: [NAME, *names])


def caveat(notebook: NotebookNode) -> str:
    """What to say beside a verdict that alone would mislead or say too little."""
    records = notebooks.records(notebook)
    repro = records.get("repro", {})
    plain = repro.get("verdict") == "reproduced" or repro.get("detail") == PASSED
    return "" if plain else str(records.get("why") or repro.get("detail") or "")
