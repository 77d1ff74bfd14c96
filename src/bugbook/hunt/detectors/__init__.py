"""The detectors, one to a file. docs/hunting.md shows how to add one.

A detector's module has:
- its experiments: plain functions of `op` and `inputs`, whose source the scripts repeat;
- `cases(call, place, memory_bytes)`, which yields changed calls and runs nothing yet;
- a probe for each case, which runs the experiments and raises `Wrong` if it sees a fault;
- optionally `TRAITS`, a literal dict of any of `Detector`'s other fields.
"""

import ast
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Detector:
    name: str
    gpus: int = 0  # that it needs, real or dry
    also_on_dry_gpus: bool = False  # beside the CPU, since its fault shows in host code
    large: bool = False  # it takes gigabytes, so it runs alone and only when asked for
    slow: bool = False  # it runs only when asked for, and has longer
    examples: int | None = None  # to take from each operator; by default, all

    @property
    def cases(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.name.replace('-', '_')}").cases


def _read(path: Path) -> Detector:
    """Read a detector's traits without importing it, so that planning a hunt needs no torch."""
    statements = ast.parse(path.read_bytes()).body
    traits = (
        ast.literal_eval(statement.value)
        for statement in statements
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "TRAITS"
    )
    return Detector(path.stem.replace("_", "-"), **next(traits, {}))


_FOUND = map(_read, Path(__file__).parent.glob("[a-z]*.py"))
DETECTORS = {found.name: found for found in sorted(_FOUND, key=lambda d: (-d.gpus, d.name))}
