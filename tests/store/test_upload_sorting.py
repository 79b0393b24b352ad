import pytest

from billhook.errors import UserError
from billhook.store.files import create_file, list_files
from billhook.store.upload_sorting import sort_upload
from tests.api.small_model import build_network


def sort_names(tmp_path, names):
    for name in names:
        create_file(tmp_path / "upload", name)
    result = sort_upload(tmp_path / "upload", tmp_path)
    directories = (result.model_directory, result.companion_directory, result.sample_directory)
    return [
        *(" ".join(file.name for file in list_files(directory)) for directory in directories),
        result.ignored,
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "r/onnx/m.onnx r/tokenizer.json r/1_Pooling/config.json r/m.bin r/LICENSE.txt",
            [
                "m.onnx",
                "1_Pooling/config.json tokenizer.json",
                "",
                ("r/LICENSE.txt", "r/m.bin"),
            ],
        ),
        (
            "m.onnx classes.txt a.tar.xz labels/1.xml .DS_Store",
            ["m.onnx", "", "a.tar.xz classes.txt labels/1.xml", (".DS_Store",)],
        ),
        (
            "r/model.safetensors r/config.json r/vocab.txt reviews.csv",
            ["config.json model.safetensors vocab.txt", "", "reviews.csv", ()],
        ),
        ("model.pt", ["model.pt", "", "", ()]),
        ("reviews.csv tokenizer.json", ["", "", "reviews.csv tokenizer.json", ()]),
    ],
)
def test_files_are_sorted_by_role(tmp_path, names, expected):
    assert sort_names(tmp_path, names.split()) == expected


def test_external_data_belongs_to_the_model_whatever_its_name(tmp_path):
    builder = build_network()
    builder.external_file = f"{'w' * 150}.npy"
    (tmp_path / "upload").mkdir()
    path = builder.save(tmp_path / "upload")
    model_files, _, sample_files, _ = sort_names(tmp_path, ["x.npy"])
    assert (model_files.split(), sample_files) == ([path.name, builder.external_file], "x.npy")


def test_two_models_are_named_in_the_error(tmp_path):
    with pytest.raises(UserError, match=r"a\.onnx, b\.onnx"):
        sort_names(tmp_path, ["a.onnx", "b.onnx"])
