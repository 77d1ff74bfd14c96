"""bugbook check"""

import argparse
import sys
from pathlib import Path

from bugbook.cli.common import Commands, add_detectors


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "check",
        help="look for faults in your own operators and modules",
        description="Exits with 1 on a finding that is not in the baseline, "
        "and when an operator could not be checked at all.",
    )
    add = parser.add_argument
    add(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a file or module that has EXAMPLES = [functools.partial(my_op, x, dim=1), ...], "
        "or OpInfos in op_db; TARGET:NAME takes another list",
    )
    add_detectors(parser)
    add("--baseline", type=Path, metavar="FILE", help="known findings: what --json printed before")
    add("--json", action="store_true", help="print JSON instead of text, with every finding")
    parser.set_defaults(handler=_check)


def _check(arguments: argparse.Namespace) -> int:
    import copy

    from bugbook.hunt.findings.baseline import not_in
    from bugbook.hunt.findings.results import load_findings
    from bugbook.hunt.sweep import plan

    detectors = plan.choose_detectors(arguments.detector)
    known = list(load_findings(arguments.baseline)) if arguments.baseline else []

    from bugbook.hunt.checking import check_targets  # after what can be refused without torch

    findings = check_targets(arguments.targets, detectors, known)
    new = copy.copy(findings)
    new[:] = not_in(findings, known)
    if arguments.json:
        print(findings.to_json().rstrip())
    else:
        print(new.to_text(repros=True, known=len(findings) - len(new)))
    if gone := not_in((finding for finding in known if finding.detector in detectors), findings):
        names = ", ".join(dict.fromkeys(f"{f.op} ({f.detector})" for f in gone))
        print(f"In the baseline, but not found now: {names}.", file=sys.stderr)
    if reasons := new.why_it_fails():
        print(f"bugbook: the check failed: {'; '.join(reasons)}.", file=sys.stderr)
    return 1 if reasons else 0
