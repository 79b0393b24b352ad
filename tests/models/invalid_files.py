"""Files that must be rejected, each with a pattern for its error message."""

import zipfile
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from tests.models.builder import move_weights_out
from tests.models.edge_cases import build_edge_case_model

INVALID_FILES = {
    "empty": "is empty",
    "truncated": "truncated",
    "lfs_pointer": "Git LFS pointer",
    "checkpoint": "PyTorch checkpoint",
    "external_missing": "never_copied.onnx.data is missing",
    "external_outside": "outside the model's directory",
    "nan_weights": "fc1 holds NaN",
}


def write_invalid_file(name: str, directory: Path) -> Path:
    path = directory / "bad" / "model.onnx"
    path.parent.mkdir(exist_ok=True)
    model = build_edge_case_model("external_data").build_proto()
    content = None
    match name:
        case "empty":
            content = b""
        case "truncated":
            content = model.SerializeToString()[: model.ByteSize() // 2]
        case "lfs_pointer":
            content = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 102400\n"
        case "checkpoint":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("archive/data.pkl", b"\x80\x02}.")
            return path
        case "external_missing":
            move_weights_out(model, "never_copied.onnx.data")
        case "external_outside":
            # The data exists and is intact, so its location is the only reason to reject it.
            (directory / "outside.data").write_bytes(move_weights_out(model, "../outside.data"))
        case "nan_weights":
            tensor = model.graph.initializer[0]
            values = numpy_helper.to_array(tensor).copy()
            values[3] = np.nan
            tensor.raw_data = values.tobytes()
    path.write_bytes(model.SerializeToString() if content is None else content)
    return path
