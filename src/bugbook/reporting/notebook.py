"""The name under which earlier releases of `bugbook new` had their notebooks import `Workbook`."""

from pathlib import Path

from bugbook.report.workbook import Workbook


class Report(Workbook):
    def __init__(self, folder: str | Path, *, timeout: float = 120, **parameters: object) -> None:
        super().__init__(Path(folder), timeout=timeout, **parameters)

    def run_repro(self, *, dry_gpus: int = 0) -> None:
        super().run_repro(dry_gpus=dry_gpus)
        if not dry_gpus:
            self.usage()
