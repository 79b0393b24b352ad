import zipfile

from billhook.samples.file_roles import classify_files

ROLES = {
    "model.onnx": "model",
    "model.onnx.data": "model",
    "onnx__MatMul_12": "model",
    "model.safetensors.index.json": "model",
    "with_model.zip": "model",
    "photos.zip": "samples",
    "cats/1.TIFF": "samples",
    "data.tar.xz": "samples",
    "sentences.txt": "samples",
    "instances.json": "samples",
    "photos/Classes.txt": "companion",
    "1_Pooling/config.json": "companion",
}


def test_each_file_has_its_role(tmp_path):
    for name, member in (("with_model.zip", "a/model.onnx"), ("photos.zip", "a/1.jpg")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, "")
    assert classify_files({name: tmp_path / name for name in ROLES}) == ROLES
