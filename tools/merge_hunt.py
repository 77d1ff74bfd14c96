"""Replace some detectors' part of findings/findings.json with a new hunt by those detectors."""

import argparse
import sys
from pathlib import Path

from bugbook.core.errors import UsageError, exit_status
from bugbook.core.files import write_whole
from bugbook.hunt.findings.faults import HUNT, stored_hunt
from bugbook.hunt.findings.records import Finding
from bugbook.hunt.findings.results import Findings, load_findings


def merged(old: Findings, new: Findings) -> Findings:
    if new.stopped or (new.title, new.torch) != (old.title, old.torch):
        raise UsageError(f"the hunt must be a finished one of {old.title} on torch {old.torch}.")

    def kept(findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding.detector not in new.coverage]

    return Findings(
        kept(old) + new,
        title=old.title,
        torch=old.torch,
        coverage=old.coverage | new.coverage,
        unconfirmed=kept(old.unconfirmed) + new.unconfirmed,
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.merge_hunt", description=__doc__)
    parser.add_argument("file", type=Path, help="what `bugbook hunt --json` printed")
    new = load_findings(parser.parse_args().file)
    write_whole(HUNT, merged(stored_hunt(), new).to_json())
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
