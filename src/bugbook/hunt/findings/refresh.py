"""Put a hunt of some detectors in place of their part of the stored hunt.

python -m bugbook.hunt.findings.refresh FILE
"""

import sys
from pathlib import Path

from bugbook.core.errors import UsageError
from bugbook.hunt.findings.report import STORED, Findings, load_findings


def refreshed(old: Findings, new: Findings) -> Findings:
    if new.stopped or (new.title, new.torch) != (old.title, old.torch):
        raise UsageError(f"the hunt must be a finished one of {old.title} on torch {old.torch}.")
    findings, unconfirmed = (
        [*(found for found in earlier if found.detector not in new.coverage), *later]
        for earlier, later in ((old, new), (old.unconfirmed, new.unconfirmed))
    )
    coverage = old.coverage | new.coverage
    return Findings(
        findings, title=old.title, torch=old.torch, coverage=coverage, unconfirmed=unconfirmed
    )


if __name__ == "__main__":
    report = refreshed(load_findings(), load_findings(Path(sys.argv[1])))
    STORED.write_text(report.to_json(), encoding="utf-8")
