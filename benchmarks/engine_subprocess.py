"""Holds models in one engine and times them on request: one JSON line in, one out.

Some engines run this in their own environment with Python 3.11, so Billhook is imported lazily.
"""

import json
import os
import sys
import time

import numpy as np


def open_model(engine, path, feed, core_count):
    """Return a function from a feed to the list of outputs."""
    if engine == "deepsparse":
        os.environ.update(NM_DISABLE_ANALYTICS="1", NM_VERSION_CHECK="false")
        import deepsparse

        compiled = deepsparse.compile_model(path, len(next(iter(feed.values()))), core_count)
        arrays = [feed[name] for name in compiled.input_names]
        return lambda _: compiled.run(arrays, val_inp=False)
    if engine == "compiled":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = core_count
        options.register_custom_ops_library(f"{path}.compiled/model.so")
        session = onnxruntime.InferenceSession(f"{path}.compiled/model.onnx", options)
        return lambda inputs: session.run(None, inputs)
    if path.endswith(".xml"):
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": core_count}
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        return lambda inputs: compiled(inputs, share_outputs=True).to_tuple()
    from billhook.evaluation.runners import open_runner
    from billhook.graph.loading import load_model

    shapes = {name: array.shape for name, array in feed.items()}
    return open_runner(load_model(path), engine, shapes, core_count)


class ModelHost:
    """The commands of the protocol, as methods."""

    def __init__(self, engine, core_count):
        self._engine, self._core_count, self._models = engine, core_count, {}

    def load_model(self, label, path, inputs_path, output_path):
        """Load a model, run it once, and save its first output."""
        feed = dict(np.load(inputs_path))
        run = open_model(self._engine, path, feed, self._core_count)
        np.save(output_path, run(feed)[0])
        self._models[label] = run, feed

    def time_model(self, label, seconds):
        """Return the milliseconds of each run for `seconds`. A warm-up run is dropped."""
        run, feed = self._models[label]
        times, deadline = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            run(feed)
            times.append(1000 * (time.perf_counter() - start))
        return times[1:] or times

    def unload_models(self):
        """Release all models."""
        self._models.clear()


if __name__ == "__main__":
    host = ModelHost(sys.argv[1], int(sys.argv[2]))
    # Libraries print to the standard output, which carries the protocol.
    with os.fdopen(os.dup(1), "w") as responses:
        os.dup2(2, 1)
        for line in sys.stdin:
            command, *arguments = json.loads(line)
            print(json.dumps(getattr(host, command)(*arguments)), file=responses, flush=True)
