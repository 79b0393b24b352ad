import json

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer

from billhook.errors import UserError
from billhook.export.exporter import export_model
from billhook.export.model_source import resolve_model
from billhook.graph.inputs import resolve_shapes
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.graph.parameter_names import restore_names
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.export.checkpoints import ENCODER_SIZES, save_bert, save_transformers_model

pytestmark = pytest.mark.training

TEXTS = ["w1 w2 w3", "w4 " * 40]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "export"


def run_on_texts(directory):
    encodings = Tokenizer.from_file(str(directory / "tokenizer.json")).encode_batch(TEXTS)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {
        name: np.array([getattr(row, field) for row in encodings]) for name, field in fields.items()
    }
    return feed, open_session(load_model(directory / "model.onnx")).run(feed)


def assert_names_match(path, model):
    names = {item.name: item.shape for item in restore_names(load_model(path)).parameters}
    shapes = {name: tuple(value.shape) for name, value in model.named_parameters()}
    assert names and names.items() <= shapes.items()


def test_classifier_has_its_tokenizer_classes_and_parameter_names(source, output):
    import torch

    model = save_bert(source, "BertForSequenceClassification", id2label=dict(enumerate("abc")))
    summary = run_cli_json("export", source, "--out", output)
    assert summary["outputs"] == {"logits": "[batch, 3]"}
    assert json.loads((output / "config.json").read_text())["id2label"]["2"] == "c"
    feed, outputs = run_on_texts(output)
    assert feed["input_ids"].shape == (2, 32)  # Truncated to the position table.
    expected = model(**{name: torch.tensor(array) for name, array in feed.items()}).logits
    np.testing.assert_allclose(outputs["logits"], expected.detach(), atol=1e-5)
    assert_names_match(output / "model.onnx", model)
    assert b"site-packages" not in (output / "model.onnx").read_bytes()
    assert "overwrite" in run_cli("export", source, "--out", source, status=1).stderr


def test_sentence_transformer_has_all_modules_in_the_graph(source, output, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_bert(tmp_path / "bert", "BertModel")
    encoder = modules.Transformer(str(tmp_path / "bert"), max_seq_length=20)
    layers = [encoder, modules.Pooling(16, "max"), modules.Dense(16, 8), modules.Normalize()]
    model = SentenceTransformer(modules=layers, device="cpu")
    model.save(str(source), create_model_card=False)
    export_model(source, output)
    embeddings = run_on_texts(output)[1]["sentence_embedding"]
    np.testing.assert_allclose(embeddings, model.encode(TEXTS), atol=1e-5)


def test_decoder_generates_with_its_cache_and_is_exported_once(source, tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    settings = {"vocab_size": 64, "num_key_value_heads": 1, "initializer_range": 0.5}
    settings |= ENCODER_SIZES | {"tie_word_embeddings": True, "eos_token_id": None}
    model = save_transformers_model(source, "LlamaForCausalLM", **settings)
    path = resolve_model(source)
    assert_names_match(path, model)
    modified_time = path.stat().st_mtime_ns
    assert resolve_model(source).stat().st_mtime_ns == modified_time

    graph = load_model(path)
    session, tokens, start = open_session(graph), [5, 9, 20], 0
    feed = {name: np.zeros(shape, np.float32) for name, shape in resolve_shapes(graph).items()}
    while len(tokens) < 10:
        feed["input_ids"] = np.array([tokens[start:]])
        feed["position_ids"] = np.arange(start, len(tokens))[None]
        feed["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        outputs = session.run(feed)
        feed |= {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
        start = len(tokens)
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    assert [tokens] == model.generate(torch.tensor([tokens[:3]]), max_length=10).tolist()


def test_sequence_to_sequence_model_becomes_an_encoder_and_a_decoder(source, output):
    import torch

    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    model = save_transformers_model(source, "T5ForConditionalGeneration", vocab_size=64, **sizes)
    assert export_model(source, output).files[:2] == ("model.onnx", "decoder_model.onnx")
    ids, targets = np.array([[3, 4, 5, 6]]), np.array([[0, 7]])
    mask = np.ones_like(ids)
    encoder = open_session(load_model(output / "model.onnx"))
    [states] = encoder.run({"input_ids": ids, "attention_mask": mask}).values()
    decoder = load_model(output / "decoder_model.onnx")
    feed = {name: np.zeros(shape, np.float32) for name, shape in resolve_shapes(decoder).items()}
    feed |= {"input_ids": targets, "encoder_hidden_states": states, "encoder_attention_mask": mask}
    expected = model(torch.tensor(ids), decoder_input_ids=torch.tensor(targets)).logits
    np.testing.assert_allclose(
        open_session(decoder).run(feed)["logits"], expected.detach(), atol=1e-4
    )


def test_speech_model_has_a_dynamic_length_and_its_preprocessor(source, output):
    import transformers

    convolutions = {"conv_dim": [8, 8], "conv_kernel": [10, 8], "conv_stride": [5, 8]}
    settings = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    save_transformers_model(source, "Wav2Vec2ForCTC", **ENCODER_SIZES, **convolutions, **settings)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(source)
    summary = export_model(source, output)
    assert summary.inputs == {"input_values": "[batch, time]"}
    assert "preprocessor_config.json" in summary.files


def test_timm_model_has_its_preprocessing_and_classes(source, output):
    import timm
    import transformers

    model = timm.create_model("test_resnet", num_classes=2).eval()
    timm.models.save_for_hf(model, source, {"label_names": ["a", "b"]}, safe_serialization=True)
    export_model(source, output)
    assert json.loads((output / "config.json").read_text())["id2label"] == {"0": "a", "1": "b"}
    assert_names_match(output / "model.onnx", model)
    image = Image.linear_gradient("L").convert("RGB")
    processor = transformers.BitImageProcessor.from_pretrained(output)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    np.testing.assert_allclose(processor(image)["pixel_values"][0], transform(image), atol=0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architectures": ["BertForTokenClassification"]}, "lacks 2 weights.*classifier.bias"),
        ({"architectures": ["pipeline"]}, "not a model class"),
        ({"model_type": "custom", "auto_map": {"AutoModel": "code.Model"}}, "remote code"),
    ],
)
def test_configuration_that_does_not_match_the_weights_is_rejected(change, cause, source, output):
    save_bert(source, "BertModel")
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UserError, match=cause):
        export_model(source, output)
    assert not any(output.iterdir())


def test_export_that_differs_from_pytorch_is_rejected():
    import torch

    from billhook.export.definition import GraphDefinition
    from billhook.export.torch_export import convert_graph, measure_export_error

    module = torch.nn.Linear(4, 4)

    def forward(tensors):
        return {"y": module(tensors["x"]) + torch.compiler.is_exporting()}

    inputs = [{"x": torch.ones(size, 4)} for size in (2, 3)]
    definition = GraphDefinition(module, forward, {"x": {0: "batch"}}, inputs[0], inputs[1:])
    with pytest.raises(UserError, match="output y differs from PyTorch's"):
        measure_export_error(convert_graph(definition), definition)
