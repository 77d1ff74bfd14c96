"""bugbook hunt"""

import argparse
import sys
from pathlib import Path

from bugbook.cli.common import Commands, add_detectors, add_job_options, count, seconds


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "hunt", help="look for the bugs' siblings in torch's operators, modules and optimizers"
    )
    add = parser.add_argument
    add_detectors(parser)
    add(
        "--op",
        action="append",
        default=[],
        metavar="NAME",
        help="such as lerp, nn.GroupNorm or optim.Adam (default: all)",
    )
    where = parser.add_mutually_exclusive_group().add_argument
    where("--device", default="cpu", metavar="D", help="cpu (the default), cuda or cuda:N")
    where("--dry-gpus", type=count, default=0, metavar="N", help="use the CPU and N dry GPUs")
    add("--timeout", type=seconds, default=10, metavar="SECONDS", help="per case (default: 10)")
    add("--memory", type=count, metavar="MIB", help="large-index's budget (default: up to 8192)")
    add("--out", type=Path, metavar="DIR", help="write findings.json, findings.md and the repros")
    add("--json", action="store_true", help="print JSON instead of text")
    add_job_options(parser)
    parser.set_defaults(handler=_hunt)


def _hunt(arguments: argparse.Namespace) -> int:
    from bugbook.core.files import prepare_folder
    from bugbook.core.host import MIB, cache_folder
    from bugbook.hunt.findings import saving
    from bugbook.hunt.sweep import plan, sweeping

    detectors = plan.choose_detectors(arguments.detector)
    device = plan.parse_device(arguments.device)
    workers = arguments.jobs or plan.default_workers(detectors)
    job = plan.Job(
        plan.tasks_for(detectors, device, arguments.dry_gpus),
        tuple(dict.fromkeys(name.strip() for name in arguments.op)),
        dry_gpus=arguments.dry_gpus,
        seconds=arguments.timeout,
        large_bytes=arguments.memory * MIB if arguments.memory else plan.large_budget(workers),
    )
    folder = arguments.out or cache_folder() / "hunts"
    prepare_folder(folder)
    if arguments.out:
        saving.check(folder, detectors)
    try:
        findings = sweeping.hunt(
            job, workers=workers, scheduler=arguments.scheduler, folder=folder, progress=True
        )
    except KeyboardInterrupt:
        print("The same command goes on from here.", file=sys.stderr)
        raise
    print(findings.to_json().rstrip() if arguments.json else findings)
    if arguments.out:
        saving.save(findings, arguments.out)
        print(f"Wrote the findings and their repros to {arguments.out}.", file=sys.stderr)
    elif findings and not arguments.json:
        print("For each finding's repro, add --out DIR or --json.", file=sys.stderr)
    if findings.stopped:
        print(f"bugbook: stopped at a device fault, in {findings.stopped}", file=sys.stderr)
    return 1 if findings.stopped else 0
