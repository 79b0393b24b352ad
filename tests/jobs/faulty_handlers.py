"""Job handlers that fail in the ways that real ones do."""

import ctypes
import subprocess
import sys
import time
from pathlib import Path

from billhook.errors import UserError
from billhook.jobs.tasks import InspectTask


def write_to_stdout(context):
    print("Libraries print.", flush=True)
    context.progress("Halfway", 0.5)
    (context.output_directory / "output").write_text("here")
    return {"shapes": InspectTask({"x": (1,)})}


def read_null_pointer(context):
    ctypes.string_at(0)


def write_to_full_disk(context):
    Path("/dev/full").write_text("more")


def exhaust_memory(context):
    allocation = b"x" * (400 << 20)
    time.sleep(len(allocation))


def wait_for_subprocess(context):
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    context.progress(str(process.pid))
    process.wait()


def raise_unexpected_error(context):
    return {}["missing"]


def raise_user_error(context):
    raise UserError("The input is invalid.")


def count_runs_until_finished(context):
    with (context.create_checkpoint_directory() / "runs").open("a") as stream:
        stream.write("x")
        result = InspectTask({"runs": (stream.tell(),)})
    context.report_intermediate(result)
    while not context.is_finish_requested():
        time.sleep(0.01)
    return {"shapes": result}
