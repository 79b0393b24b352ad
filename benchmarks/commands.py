"""Run `billhook` as a user does, in a subprocess, and measure its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BILLHOOK = str(Path(sys.executable).with_name("billhook"))


@dataclass(frozen=True)
class CommandResult:
    """The exit status, standard output and cost of one command."""

    status: int
    output: str
    seconds: float
    peak_megabytes: float

    @property
    def json(self) -> Any:
        """The standard output, parsed as JSON."""
        return json.loads(self.output)


def run_command(*arguments: object) -> CommandResult:
    """Run `billhook` with `arguments`, and discard its standard error."""
    start = time.perf_counter()
    command = [BILLHOOK, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return CommandResult(process.returncode, output, time.perf_counter() - start, megabytes)
