"""Run a script as `python script.py` would, and write down how it ended.

    python child.py SCRIPT REPORT

This file runs under the interpreter being examined, so it imports nothing from bugbook.
"""

from __future__ import annotations

import json
import resource
import runpy
import sys
import traceback
from pathlib import Path


def main(script: str, report_path: Path) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.argv = [script]
    sys.path[0] = str(Path(script).parent)
    import torch

    report = {"torch": str(torch.__version__)}
    report_path.write_text(json.dumps(report))  # now, because a signal leaves no later chance
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        report.update(error=type(error).__name__, message=str(error))
        report_path.write_text(json.dumps(report))
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
