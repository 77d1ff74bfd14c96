"""bugbook run"""

import argparse
from pathlib import Path

from bugbook.catalog import discovery
from bugbook.cli.common import Commands, add_job_options, count, print_table, seconds
from bugbook.core.errors import UsageError


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("run", help="execute notebooks through papermill")
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="ID",
        help="bug ids or report folders (default: every notebook)",
    )
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a notebook parameter: device, max_mib or repeats",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/run")
    parser.add_argument(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help="for each notebook (default: 900, or four times its repro's limit)",
    )
    parser.add_argument(
        "--dry-gpus",
        type=count,
        default=0,
        metavar="N",
        help="take the CUDA path on N dry GPUs, which give values and memory but no times",
    )
    add_job_options(parser, default="2, or 1 with a GPU or little memory")
    parser.set_defaults(handler=_run)


def _run(arguments: argparse.Namespace) -> int:
    workbook = discovery.current()
    chapters, out = workbook.chapters(arguments.targets), arguments.out or workbook.build / "run"
    given: dict[str, str] = {} if arguments.device is None else {"device": arguments.device}
    for name, value in arguments.parameters:
        if given.setdefault(name, value) != value:
            raise UsageError(f"{name} is given twice, as {given[name]!r} and {value!r}.")

    from bugbook.notebook import notebooks
    from bugbook.notebook.results import caveat
    from bugbook.notebook.run import run_notebooks

    results = run_notebooks(
        chapters,
        given,
        out,
        seconds=arguments.timeout,
        workers=arguments.jobs,
        scheduler=arguments.scheduler,
        dry_gpus=arguments.dry_gpus,
    )
    rows = [
        (
            result.id,
            result.status,
            result.verdict or "-",
            result.dry_verdict or "-",
            result.reenactment or "-",
            result.error or caveat(notebooks.read(out / f"{result.id}.ipynb")),
        )
        for result in results
    ]
    print("The repro's verdict, by evidence:")
    print_table(["ID", "NOTEBOOK", "REAL", "DRY-GPU", "REENACTED", "WHY"], rows)
    for machine in dict.fromkeys(f"torch {r.torch}, {r.hardware}" for r in results if r.torch):
        print(f"Ran on {machine}.")
    print(f"The executed notebooks and results.json are in {out}.")
    return int(any(result.status == "failed" for result in results))
