"""Python runs this first on dry GPUs. It installs the package `values` once torch is imported.

It runs under the interpreter being examined: Python 3.7 or later, perhaps without bugbook.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

HERE = os.path.dirname(__file__)  # noqa: PTH120 (every Python process would import pathlib)


class AfterImport:
    """An import hook that calls `action` with the module `name`, as soon as that has run."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action, self._searching = name, action, False
        if name in sys.modules:
            action(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec


def install(torch: Any) -> None:
    if not getattr(getattr(torch, "version", None), "cuda", None):
        return
    # A command may start another interpreter than the one that bugbook asked.
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    os.environ["BUGBOOK_DRY_CUDA"] = str(1000 * major + 10 * minor)
    if hasattr(getattr(torch, "library", None), "get_kernel") and torch.__version__ >= (2, 11):
        spec: Any = importlib.util.spec_from_file_location(
            "bugbook_dry_values", os.path.normpath(f"{HERE}/../values/__init__.py")
        )
        values = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(values)
        values.install(AfterImport)


def step_aside() -> None:
    """Leave the paths as they were, and run the sitecustomize that this one has hidden."""
    sys.path.remove(HERE)
    rest = os.environ.pop("PYTHONPATH", "").partition(os.pathsep)[2]
    if rest:
        os.environ["PYTHONPATH"] = rest
    from importlib.machinery import PathFinder

    hidden: Any = PathFinder.find_spec("sitecustomize")
    if hidden:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


AfterImport("torch", install)
step_aside()
