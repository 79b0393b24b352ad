"""Describe the machine. That loads LLVM and ONNX Runtime, which the server never does."""

from billhook.evaluation.runners import list_available_engines
from billhook.hardware import cpu_architecture
from billhook.jobs.context import JobContext, Results
from billhook.jobs.results import MachineDescription


def describe_machine(_: JobContext) -> Results:
    """Return the CPU and the installed engines."""
    return {"machine": MachineDescription(cpu_architecture(), tuple(list_available_engines()))}
