"""bugbook run"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bugbook.catalog import discovery
from bugbook.cli.common import Commands, add_job_options, count, print_table, seconds
from bugbook.core.errors import UsageError

if TYPE_CHECKING:
    from bugbook.notebook.results import RunResult


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("run", help="execute notebooks through papermill")
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        metavar="ID",
        help="bug ids or report folders (default: every notebook)",
    )
    add("--device", help="auto, cpu, cuda or cuda:N (default: auto)")
    add(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a notebook parameter: device, max_mib or repeats",
    )
    add("--out", type=Path, metavar="DIR", help="default: build/run")
    add(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help="for each notebook (default: 900, or four times its repro's limit)",
    )
    add(
        "--dry-gpus",
        type=count,
        default=0,
        metavar="N",
        help="take the CUDA path on N dry GPUs, which give values and memory but no times",
    )
    add_job_options(parser, default="2, or 1 with a GPU or little memory")
    add = parser.add_argument_group("storing the outputs").add_argument
    add("--update", action="store_true", help="store the new outputs in the notebooks themselves")
    add("--check", action="store_true", help="but fail if unchanged code now gives other outputs")
    add("--force", action="store_true", help="even over those of a GPU, or of a newer torch")
    parser.set_defaults(handler=_run)


def _run(arguments: argparse.Namespace) -> int:
    workbook = discovery.current()
    chapters, out = workbook.chapters(arguments.targets), arguments.out or workbook.build / "run"
    given = _parameters(arguments)
    if (arguments.check or arguments.force) and not arguments.update:
        raise UsageError("--check and --force go with --update.")
    if arguments.update and (given or arguments.dry_gpus):
        raise UsageError(
            "--update stores what a notebook gives with its own parameters, "
            "so it cannot go with --device, -p or --dry-gpus."
        )

    from bugbook.notebook.run import run_notebooks
    from bugbook.notebook.update import Updater

    updater = None
    if arguments.update:
        updater = Updater(chapters, out, check=arguments.check, force=arguments.force)
    results = run_notebooks(
        chapters,
        given,
        out,
        seconds=arguments.timeout,
        workers=arguments.jobs,
        scheduler=arguments.scheduler,
        dry_gpus=arguments.dry_gpus,
    )
    failed = any(result.status == "failed" for result in results)
    # Stored before anything is printed, since the reader of the output may have gone.
    updates = {result.id: updater.store(result) for result in results} if updater else {}
    _print_verdicts(results, out)
    for name, (what_happened, update_failed) in updates.items():
        print(f"{name}: {what_happened}")
        failed |= update_failed
    return int(failed)


def _parameters(arguments: argparse.Namespace) -> dict[str, str]:
    given: dict[str, str] = {} if arguments.device is None else {"device": arguments.device}
    for name, value in arguments.parameters:
        if given.setdefault(name, value) != value:
            raise UsageError(f"{name} is given twice, as {given[name]!r} and {value!r}.")
    return given


def _print_verdicts(results: "Sequence[RunResult]", out: Path) -> None:
    from bugbook.notebook import notebooks
    from bugbook.notebook.results import caveat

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
