import numpy as np
import pytest

from billhook.errors import UserError
from billhook.ort import make_session_options, onnxruntime
from billhook.runtime import InferenceSession
from tests.runtime.small_models import build_encoder, draw_tokens


@pytest.mark.parametrize("as_bytes", [False, True])
def test_it_replaces_onnx_runtimes_session(as_bytes, tmp_path):
    path = build_encoder().save(tmp_path)
    source, providers = path.read_bytes() if as_bytes else path, ["CPUExecutionProvider"]
    session = InferenceSession(source, make_session_options(1), providers=providers)
    reference = onnxruntime.InferenceSession(source, providers=providers)
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [
        (x.name, x.type, x.shape) for x in reference.get_inputs()
    ]
    assert [(x.name, x.type) for x in session.get_outputs()] == [
        (x.name, x.type) for x in reference.get_outputs()
    ]
    feed = draw_tokens(2, 5)
    feed["ids"] = feed["ids"].tolist()
    for names in (None, ["pooled"], ["pooled", "hidden"]):
        for actual, expected in zip(
            session.run(names, feed), reference.run(names, feed), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)
    with pytest.raises(UserError, match="no output logits"):
        session.run(["logits"], feed)


def test_bytes_that_are_no_model_are_rejected():
    with pytest.raises(UserError, match="not an ONNX model"):
        InferenceSession(b"\xff\xff\xff")
