"""Python runs this first under an audit. It installs the watchers once torch is imported."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types

HERE = os.path.dirname(__file__)  # noqa: PTH120 (every Python process would import pathlib)

if sys.version_info >= (3, 10) and "BUGBOOK_AUDIT" in os.environ:
    # Under another name, since the program may have a bugbook of its own, or none.
    package = sys.modules["__bugbook_audit__"] = types.ModuleType("__bugbook_audit__")
    package.__path__ = [os.path.normpath(f"{HERE}/../..")]
    importlib.import_module("__bugbook_audit__.process.checks").ImportHook(
        "torch",
        lambda torch: importlib.import_module("__bugbook_audit__.auditing.watch").start(),
    )

# PYTHONPATH keeps this folder, for child processes. Run the sitecustomize that this one has hidden.
sys.path[:] = [entry for entry in sys.path if entry != HERE]
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
