"""bugbook matrix"""

import argparse
import json
import sys

from bugbook.cli.common import (
    Commands,
    add_job_options,
    add_requirements,
    count,
    print_table,
    seconds,
)


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("matrix", help="run repros on releases of torch")
    add = parser.add_argument
    add("targets", nargs="+", metavar="TARGET", help="a bug id, a bug's folder or a script")
    add("--torch", metavar="SPEC", help="releases to install: 2.1.0,2.5.1 or 1.13..2.14 or all")
    add("--python", action="append", default=[], metavar="PATH", help="an interpreter with torch")
    add("--package", metavar="NAME==SPEC", help="vary this package instead of torch")
    add_requirements(parser)
    add("--dry-gpus", type=count, default=0, metavar="N", help="run CUDA builds on N dry GPUs")
    add("--runs", type=count, default=1, metavar="N", help="independent runs of each (default: 1)")
    add("--timeout", type=seconds, metavar="SECONDS", help="per run (default: bug.toml's, or 120)")
    add("--memory", type=count, metavar="MIB", help="per run (default: a share of what is free)")
    add("--match", metavar="REGEX", help="count only the failures whose message has this")
    add("--fresh", action="store_true", help="import torch anew for every script")
    add("--record", action="store_true", help="write the results to the bug's history.json")
    add("--json", action="store_true", help="print JSON instead of tables")
    add_job_options(parser)
    parser.set_defaults(handler=_matrix)


def _matrix(arguments: argparse.Namespace) -> int:
    from bugbook.catalog.targets import resolve
    from bugbook.core.host import MIB
    from bugbook.releases import recording, text
    from bugbook.releases.matrix import Options, builds_for, run_matrix
    from bugbook.verdict.runner import Runner

    names = dict.fromkeys(arguments.targets)
    targets = [resolve(name, arguments.match, arguments.timeout) for name in names]
    options = Options(
        Runner(dry_gpus=arguments.dry_gpus, memory_bytes=(arguments.memory or 0) * MIB),
        runs=arguments.runs,
        fresh=arguments.fresh or arguments.record,
        requirements=arguments.requirements,
        workers=arguments.jobs,
        scheduler=arguments.scheduler,
    )
    local = not arguments.scheduler
    builds = builds_for(arguments.torch, arguments.python, arguments.package, local)
    for target in targets if arguments.record else ():
        recording.check_recordable(target, arguments.dry_gpus, builds[0].package)
    rows = list(zip(targets, run_matrix(targets, builds, options), strict=True))
    try:
        for target, row in rows if arguments.record else ():
            print(*recording.record(target, row, arguments.dry_gpus), sep="\n", file=sys.stderr)
    finally:  # the results may have taken hours
        if arguments.json:
            print(json.dumps(text.as_json(rows), indent=2))
        for number, (target, row) in enumerate([] if arguments.json else rows):
            print(f"\n{target.name}" if number else target.name)
            print_table([builds[0].package.upper(), *text.HEADER], list(text.rows(row)))
            for line in text.conclusions(row):
                print(line)
    return 0
