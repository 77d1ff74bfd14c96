"""Look for each bug's siblings: in torch's own operators, and in a user's. See docs/hunting.md.

Importing this package does not import torch. The detectors run in worker processes.
"""

from bugbook.hunt.records import Coverage, Finding, Kind, Report, load_findings
from bugbook.hunt.sweeping import sweep

__all__ = ["Coverage", "Finding", "Kind", "Report", "load_findings", "sweep"]
