"""Run notebooks through papermill, each in a process of its own."""

import sys

# Where JupyterLab has installed this, jsonschema would build its grammar on every import of
# nbformat. That takes a second or two, for a format that no notebook has.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
