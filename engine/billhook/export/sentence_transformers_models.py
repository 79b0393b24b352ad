"""Define the export of a sentence-transformers model, with its pooling inside the graph."""

import shutil
from pathlib import Path

from sentence_transformers import SentenceTransformer

from billhook.errors import UserError
from billhook.export.checkpoint import PretrainedCheckpoint, read_json
from billhook.export.definition import ExportDefinition, GraphDefinition, TorchTensors
from billhook.export.example_inputs import BATCH_AND_SEQUENCE_AXES, generate_text_inputs
from billhook.export.tokenizer import save_tokenizer, select_text_input_names
from billhook.export.transformers_models import LOADING_OPTIONS, require_builtin_model_type

SETTINGS_FILE = "config_sentence_transformers.json"
"""Holds the prompts and the similarity function."""


def define_export(checkpoint: PretrainedCheckpoint) -> ExportDefinition:
    """Define a graph from token ids to `sentence_embedding` [batch, size], through all modules."""
    require_builtin_model_type(checkpoint)
    settings_path = checkpoint.directory / SETTINGS_FILE
    settings = read_json(settings_path, dict) if settings_path.is_file() else {}
    if (model_type := settings.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise UserError(
            f"{SETTINGS_FILE} has model_type={model_type!r}; expected 'SentenceTransformer'."
        )
    model = SentenceTransformer(
        str(checkpoint.directory),
        device="cpu",
        trust_remote_code=False,
        local_files_only=True,
        model_kwargs=dict(LOADING_OPTIONS),
    ).eval()
    encoder, config = model.transformers_model, model.transformers_model.config
    names = select_text_input_names(encoder, model.tokenizer)
    type_count = getattr(config, "type_vocab_size", 0)
    trace_inputs, *test_inputs = generate_text_inputs(names, config.vocab_size, type_count)

    def forward(tensors: TorchTensors) -> TorchTensors:
        return {"sentence_embedding": model(dict(tensors))["sentence_embedding"]}

    def write_companions(directory: Path) -> None:
        config.to_json_file(directory / "config.json")
        save_tokenizer(model.tokenizer, model.max_seq_length, directory)
        if settings_path.is_file():
            shutil.copyfile(settings_path, directory / SETTINGS_FILE)

    prefix = next(name for name, module in model.named_modules() if module is encoder)
    axes = dict.fromkeys(names, BATCH_AND_SEQUENCE_AXES)
    graph = GraphDefinition(
        model, forward, axes, trace_inputs, test_inputs, parameter_prefix=f"{prefix}."
    )
    modules = ", ".join(type(module).__name__ for module in model)
    notes = [f"The graph contains all modules of the model: {modules}."]
    return ExportDefinition(type(encoder).__name__, [graph], write_companions, notes)
