"""bugbook triage"""

import argparse
import json

from bugbook.cli.common import Commands, add_requirements, add_terms, print_table


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "triage",
        help="say whether pasted reports fail as they claim",
        description="Run the script in each report, and say whether it fails as reported. "
        "Each script runs in a sandbox, and nothing is posted.",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a report, a folder of them, or - for stdin")
    add(
        "--torch",
        metavar="SPEC",
        help="releases to use instead of the installed one, such as 2.1.0,2.5.1; "
        "`reported` adds the one that each report names",
    )
    add_requirements(parser)
    add_terms(parser)
    add("--json", action="store_true", help="print JSON instead of a table and comments")
    parser.set_defaults(handler=_triage)


def _triage(arguments: argparse.Namespace) -> int:
    from bugbook.releases.matrix import Options
    from bugbook.releases.text import printable
    from bugbook.triage import bug_report, comment, investigation

    settings = bug_report.Settings.checked(arguments.timeout, arguments.expect, arguments.trust)
    found = investigation.prepare(arguments.files, arguments.torch, settings)
    investigation.run(found, Options(requirements=arguments.requirements))
    if arguments.json:
        print(json.dumps(comment.as_json(found), indent=2))
        return 0
    print_table(comment.HEADER, [row for one in found for row in comment.rows(one)])
    for one in found:
        print(f"\n==> {printable(one.name)} <==")
        held_to = [comment.claimed(one.report.claim)] if one.report.has_script else []
        for line in [*held_to, *comment.advice(one)]:
            print(f"({line})")
        print(comment.comment(one))
    return 0
