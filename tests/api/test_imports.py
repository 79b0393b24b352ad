"""One upload of mixed files, as when they are dropped on the web UI."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.api.small_model import make_model_file, make_samples_file
from tests.export.checkpoints import save_bert
from tests.models.builder import ModelBuilder

CLASSES = ("red", "green", "blue")  # Not in alphabetical order.


def make_colour_model():
    builder = ModelBuilder("colours")
    image = builder.add_input("image", [1, 3, 8, 8], ["batch", 3, 8, 8])
    means = builder.add_node("Flatten", builder.add_node("GlobalAveragePool", image))
    identity = builder.add_constant(10 * np.eye(3, dtype=np.float32))
    builder.add_output(builder.add_node("MatMul", means, identity, out="logits"), ["batch", 3])
    return "drop/model.onnx", builder.build_proto().SerializeToString()


def make_image_files():
    for name in CLASSES:
        for suffix in ("png", "tiff", "gif", "ppm"):
            Image.new("RGB", (8, 8), name).save(content := io.BytesIO(), suffix)
            yield f"drop/{name}/sample.{suffix}", content.getvalue()


def compress_files(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files:
            archive.writestr(name, data)
    return content.getvalue()


def test_a_model_with_class_directories_and_a_class_list_is_sorted(server):
    others = [("drop/classes.txt", "\n".join(CLASSES).encode()), ("drop/README.md", b"Notes")]
    files = [make_colour_model(), *make_image_files(), *others]

    result = server.upload("imports", *files, settings='{"preset": "imagenet"}')

    assert (result["project"]["name"], result["ignored"]) == ("drop", ["drop/README.md"])
    assert [file["name"] for file in result["model"]["files"]] == ["model.onnx"]
    server.wait(result["dataset"])
    summary = server.get(f"datasets/{result['dataset']['id']}")["summary"]
    assert (summary["samples"], summary["score"]["value"]) == (12, 100)


def test_a_missing_class_list_can_be_added_to_a_dataset(server):
    settings = '{"preset": "imagenet"}'
    files = [make_colour_model(), *make_image_files(), ("drop/classes.txt", b"wrong\n")]
    dataset = server.upload("imports", *files, settings=settings)["dataset"]
    path = f"datasets/{dataset['id']}"

    server.wait(server.upload(f"{path}/files", ("classes.txt", "\n".join(CLASSES).encode())))

    assert server.get(path)["file_count"] == dataset["file_count"]
    assert server.get(path)["summary"]["score"]["value"] == 100


@pytest.mark.parametrize("packaging", ["renamed", "extracted", "compressed again"])
def test_a_project_archive_is_recognized_by_its_content(server, archive, packaging):
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        members = [(f"backup/{name}", source.read(name)) for name in source.namelist()]
    files = {
        "renamed": [("backup.dat", archive)],
        "extracted": members,
        "compressed again": [("backup.zip", compress_files(members))],
    }[packaging]
    project = server.upload("imports", *files)["project"]
    assert len(server.get(f"projects/{project['id']}/profiles")) == 1


def test_samples_that_came_with_an_invalid_model_follow_its_replacement(server):
    bundle = compress_files([("broken.onnx", b""), make_samples_file()])
    result = server.upload("imports", ("all.zip", bundle))
    server.wait(result["dataset"], "failed")
    server.upload("imports", make_model_file(), project_id=result["project"]["id"])
    assert server.get(f"datasets/{result['dataset']['id']}")["job"]["state"] == "queued"
    server.call("DELETE", f"projects/{result['project']['id']}")


def test_an_upload_without_a_model_creates_nothing(server):
    before = server.get("projects", limit=10_000)
    error = server.request("POST", "imports", files={"files": make_samples_file()}).json()
    assert "Found no model among samples.npz" in error["message"]
    assert server.get("projects", limit=10_000) == before


@pytest.mark.training
def test_a_checkpoint_is_exported_and_its_tokenizer_reads_the_samples(server, tmp_path):
    save_bert(tmp_path, "BertForSequenceClassification")
    files = [(f"bert/{path.name}", path.read_bytes()) for path in tmp_path.iterdir()]
    texts = "text\n" + "".join(f"w{index} w{index + 1}\n" for index in range(20))

    result = server.upload("imports", *files, ("texts.csv", texts.encode()))

    server.wait(result["dataset"])
    model = server.get(f"models/{result['model']['id']}")
    assert (model["name"], [file["name"] for file in model["files"]]) == ("bert", ["model.onnx"])
    summary = server.get(f"datasets/{result['dataset']['id']}")["summary"]
    assert (summary["kind"], summary["samples"]) == ("text", 20)
