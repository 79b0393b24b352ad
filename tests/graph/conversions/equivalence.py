"""Compare a converted model with its file in stock ONNX Runtime."""

import numpy as np

from billhook.graph.ort_session import open_session
from billhook.ort import onnxruntime


def assert_conversion_is_exact(net, feeds=None, tolerance=1e-5):
    """Return the loaded model, after comparing all its outputs on `feeds` with the file's."""
    reference = onnxruntime.InferenceSession(net.build_proto().SerializeToString())
    model = net.load()
    session = open_session(model)
    assert session.input_names == [entry.name for entry in reference.get_inputs()]
    assert session.output_names == [entry.name for entry in reference.get_outputs()]
    for feed in feeds or [net.generate_feed()]:
        for actual, expected in zip(
            session.run(feed).values(), reference.run(None, feed), strict=True
        ):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    return model
