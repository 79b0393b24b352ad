"""Import ONNX Runtime with telemetry disabled. Other modules import it only from here."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

__all__ = ["make_session_options", "onnxruntime"]


def make_session_options(cores: int = 0) -> onnxruntime.SessionOptions:
    """Return options for a session that shares its process. `cores=0` uses all cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.log_severity_level = 4
    # By default its threads spin for tens of milliseconds after a run, on the engine's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
