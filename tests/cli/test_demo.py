import numpy as np
from click.testing import CliRunner

from billhook.cli.main import main
from billhook.ort import onnxruntime


def test_the_demo_is_small_and_trained(tmp_path):
    assert CliRunner().invoke(main, ["demo", str(tmp_path)]).exit_code == 0
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 4_000_000
    samples = np.load(tmp_path / "samples.npz")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {"image": samples["image"][:300]})
    assert (logits.argmax(1) == samples["labels"][:300]).mean() > 0.88


def test_the_users_own_model_is_not_overwritten(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    assert CliRunner().invoke(main, ["demo", str(tmp_path)]).exit_code == 1
    assert (tmp_path / "model.onnx").read_text() == "mine"
