"""bugbook matrix"""

import argparse
import json
import sys

from bugbook.cli.common import Commands, add_job_options, count, print_table, seconds


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("matrix", help="run repros on releases of torch")
    add = parser.add_argument
    add("targets", nargs="+", metavar="TARGET", help="a bug id, a bug's folder or a script")
    add("--torch", metavar="SPEC", help="releases to install: 2.1.0,2.5.1 or 1.13..2.14 or all")
    add("--python", action="append", default=[], metavar="PATH", help="an interpreter with torch")
    add("--dry-gpus", type=count, default=0, metavar="N", help="run CUDA builds on N dry GPUs")
    add("--runs", type=count, default=1, metavar="N", help="independent runs of each (default: 1)")
    add("--timeout", type=seconds, default=120, metavar="SECONDS", help="per run (default: 120)")
    add("--memory", type=count, metavar="MIB", help="per run (default: a share of what is free)")
    add("--match", metavar="REGEX", help="count only the failures whose message has this")
    add("--fresh", action="store_true", help="import torch anew for every script")
    add("--record", action="store_true", help="write the results to the bug's history.json")
    add("--json", action="store_true", help="print JSON instead of tables")
    add_job_options(parser)
    parser.set_defaults(handler=_matrix)


def _matrix(arguments: argparse.Namespace) -> int:
    from bugbook.host import MIB
    from bugbook.releases import history, text
    from bugbook.releases.matrix import Options, run_matrix
    from bugbook.releases.targets import resolve

    targets = [resolve(name, arguments.match) for name in dict.fromkeys(arguments.targets)]
    if arguments.record:
        for target in targets:
            history.check_recordable(target, arguments.dry_gpus)
    options = Options(
        dry_gpus=arguments.dry_gpus,
        runs=arguments.runs,
        seconds=arguments.timeout,
        memory_bytes=arguments.memory and arguments.memory * MIB,
        fresh=arguments.fresh or arguments.record,
        workers=arguments.jobs,
        scheduler=arguments.scheduler,
    )
    results = run_matrix(targets, arguments.torch, arguments.python, options)
    width = len(results) // len(targets)
    rows = [(target, results[n * width : (n + 1) * width]) for n, target in enumerate(targets)]
    if arguments.record:
        for target, row in rows:
            path = history.record(target, row, arguments.dry_gpus)
            print(f"Recorded {target.path.name} in {path}.", file=sys.stderr)
    if arguments.json:
        table = {
            "format": 1,
            "results": [result.to_json() for result in results],
            "summaries": [text.conclusions_as_json(target, row) for target, row in rows],
        }
        json.dump(table, sys.stdout, indent=2)
        print()
        return 0
    for number, (target, row) in enumerate(rows):
        print(f"\n{target.name}" if number else target.name)
        print_table(text.HEADER, list(text.rows(row)))
        for line in text.conclusions(target, row):
            print(line)
    return 0
