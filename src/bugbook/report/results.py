"""results.json: how each notebook's latest run in a folder ended."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from bugbook.errors import UsageError
from bugbook.files import write_whole
from bugbook.report import notebooks

FORMAT = 1
NAME = "results.json"


@dataclass(frozen=True)
class RunResult:
    id: str
    status: str  # "ok" or "failed": of the notebook, whatever the verdict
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
    parameters: Mapping[str, object] = field(default_factory=dict)


def of_notebook(name: str, notebook: NotebookNode, error: str | None = None) -> RunResult:
    records, error = notebooks.records(notebook), error or notebooks.failure(notebook)
    return RunResult(
        name,
        "failed" if error else "ok",
        error,
        **records.get("repro", {}),
        dry_verdict=records.get("dry_repro", {}).get("verdict"),
        reenactment=records.get("reenactment", {}).get("verdict"),
        hardware=records.get("hardware"),
    )


def load(folder: Path) -> dict[str, RunResult]:
    path = folder / NAME
    if not path.exists():
        return {}
    try:
        table = json.loads(path.read_bytes())
        if table["format"] != FORMAT:
            raise UsageError(
                f"{path}: format {table['format']!r} is not {FORMAT}, which this bugbook reads."
            )
        return {entry["id"]: RunResult(**entry) for entry in table["results"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is not bugbook's, or is damaged ({type(error).__name__}: {error}). "
            "Move it away, or choose another folder."
        ) from error


def store(folder: Path, result: RunResult) -> None:
    """The results of the other notebooks in the folder are kept."""
    merged = {**load(folder), result.id: result}
    table = {"format": FORMAT, "results": list(map(dataclasses.asdict, merged.values()))}
    write_whole(folder / NAME, json.dumps(table, indent=1) + "\n")
