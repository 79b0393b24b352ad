"""Define the export of a transformers model: text, image and audio encoders, and decoders."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from billhook.errors import UserError
from billhook.export.checkpoint import PretrainedCheckpoint
from billhook.export.decoders import define_causal_decoder, define_cross_attention_decoder
from billhook.export.definition import ExportDefinition, GraphDefinition, TorchTensors
from billhook.export.example_inputs import (
    BATCH_AND_SEQUENCE_AXES,
    BATCH_AXIS,
    generate_floats,
    generate_padding_mask,
    generate_text_inputs,
)
from billhook.export.tokenizer import load_tokenizer, save_tokenizer, select_text_input_names

LOADING_OPTIONS = {"use_safetensors": True, "dtype": torch.float32, "attn_implementation": "eager"}
"""Eager attention exports as MatMul, Softmax, MatMul, which every runtime fuses."""

HEAD_OUTPUTS = (
    "logits",
    "pred_boxes",
    "pred_masks",
    "start_logits",
    "end_logits",
    "predicted_depth",
    "reconstruction",
    "class_queries_logits",
    "masks_queries_logits",
    "embeddings",
    "image_embeds",
    "text_embeds",
)
"""The fields of a ModelOutput that become graph outputs. A model with none is a bare encoder."""

PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
AUDIO_SHAPES = ((2, 4000), (1, 3200), (3, 5000))
PROBE_IMAGE_SIZES = ((96, 64), (64, 128))

InputBatches = tuple[list[TorchTensors], dict[str, Mapping[int, str]]]
"""The inputs of the trace and of each test, and the dynamic axes of each input."""


def define_export(checkpoint: PretrainedCheckpoint) -> ExportDefinition:
    """Load the model with the head that its config.json names, and define its graphs."""
    model, has_pooler = _load_model(checkpoint)
    tokenizer = load_tokenizer(checkpoint.directory)
    preprocessor = _load_preprocessor(checkpoint, model.main_input_name)
    architecture = type(model).__name__
    notes = []
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
        graphs = [define_causal_decoder(model)]
    elif model.config.is_encoder_decoder and model.can_generate():
        inputs = _generate_inputs(model, tokenizer, preprocessor)
        encoder = _define_encoder(model, model.get_encoder(), inputs, has_pooler=False)
        graphs = [encoder, define_cross_attention_decoder(model, encoder)]
        notes.append(f"{encoder.file_name} is the encoder, and {graphs[1].file_name} the decoder.")
    else:
        inputs = _generate_inputs(model, tokenizer, preprocessor)
        graphs = [_define_encoder(model, model, inputs, has_pooler)]
    if tokenizer is None and preprocessor is None:
        notes.append("The checkpoint has neither a tokenizer nor a preprocessor_config.json.")

    def write_companions(directory: Path) -> None:
        model.config.to_json_file(directory / "config.json")
        if tokenizer is not None:
            max_length = getattr(model.config, "max_position_embeddings", None)
            save_tokenizer(tokenizer, max_length, directory)
        if preprocessor is not None:
            preprocessor.save_pretrained(directory)

    return ExportDefinition(architecture, graphs, write_companions, notes)


def require_builtin_model_type(checkpoint: PretrainedCheckpoint) -> None:
    """Raise a UserError unless transformers itself implements the checkpoint's model."""
    model_type = checkpoint.config.get("model_type")
    if "auto_map" in checkpoint.config and model_type not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"{checkpoint.name} needs its own Python code (auto_map in config.json), and remote "
            "code is never run. Export it with torch.onnx.export, if you trust that code."
        )
    if model_type not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"config.json has model_type={model_type!r}, which transformers "
            f"{transformers.__version__} does not implement."
        )


def _load_model(checkpoint: PretrainedCheckpoint) -> tuple[Any, bool]:
    """Return the model, and whether the checkpoint has all weights of its pooler."""
    require_builtin_model_type(checkpoint)
    architecture = str((checkpoint.config.get("architectures") or ["AutoModel"])[0])
    model_class = getattr(transformers, architecture, None)
    if model_class is not transformers.AutoModel and not (
        inspect.isclass(model_class) and issubclass(model_class, transformers.PreTrainedModel)
    ):
        raise UserError(
            f"config.json names the architecture {architecture}, which is not a model class of "
            f"transformers {transformers.__version__}. Remote code is never run."
        )
    model, loading_info = model_class.from_pretrained(
        checkpoint.directory, output_loading_info=True, trust_remote_code=False, **LOADING_OPTIONS
    )
    missing = sorted(loading_info["missing_keys"])
    # A bare encoder's pooler and wav2vec 2.0's training mask do not affect the exported outputs.
    is_bare = model.base_model is model
    required = [
        name
        for name in missing
        if not (is_bare and name.startswith("pooler.")) and "masked_spec_embed" not in name
    ]
    if required:
        raise UserError(
            f"{checkpoint.name} lacks {len(required)} weights of {type(model).__name__}, which "
            f"would be random: {', '.join(required[:5])}. Check architectures in config.json."
        )
    return model.eval(), not any(name.startswith("pooler.") for name in missing)


def _load_preprocessor(checkpoint: PretrainedCheckpoint, main_input: str) -> Any | None:
    if main_input == "input_ids":
        return None
    if not any((checkpoint.directory / name).is_file() for name in PREPROCESSOR_FILES):
        return None
    is_image = main_input == "pixel_values"
    loader = transformers.AutoImageProcessor if is_image else transformers.AutoFeatureExtractor
    return loader.from_pretrained(checkpoint.directory, trust_remote_code=False)


def _define_encoder(
    model: Any, encoder: Any, inputs: InputBatches, has_pooler: bool
) -> GraphDefinition:
    """Define the graph of `encoder`, which is `model` or a part of it, without a cache."""
    (trace_inputs, *test_inputs), dynamic_axes = inputs
    options = {"use_cache": False} if "use_cache" in _get_parameters(encoder) else {}
    # The pooler of a text model is trained for next-sentence prediction, not as an embedding.
    has_embedding = has_pooler and "input_ids" not in trace_inputs
    bare_outputs = ["last_hidden_state", *["pooler_output"] * has_embedding]

    def forward(tensors: TorchTensors) -> TorchTensors:
        output = encoder(**tensors, **options, return_dict=True)
        names = [name for name in HEAD_OUTPUTS if name in output] or bare_outputs
        return {name: output[name] for name in names if name in output}

    return GraphDefinition(model, forward, dynamic_axes, trace_inputs, test_inputs)


def _get_parameters(model: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.forward).parameters


def _generate_inputs(model: Any, tokenizer: Any | None, preprocessor: Any | None) -> InputBatches:
    match model.main_input_name:
        case "input_ids" if "pixel_values" not in _get_parameters(model):
            names, config = select_text_input_names(model, tokenizer), model.config
            # BART's classification head reads the state of the end-of-sequence token.
            end_token_id = config.eos_token_id if config.is_encoder_decoder else None
            type_count = getattr(config, "type_vocab_size", 0)
            batches = generate_text_inputs(names, config.vocab_size, type_count, end_token_id)
            return batches, dict.fromkeys(names, BATCH_AND_SEQUENCE_AXES)
        case "pixel_values":
            return _generate_image_inputs(model.config, preprocessor)
        case "input_values" | "input_features" if preprocessor is not None:
            return _generate_audio_inputs(model.main_input_name, preprocessor)
    raise UserError(
        f"Cannot export {type(model).__name__}: expected a model of text, of images, or of audio "
        "with a preprocessor_config.json, and not of several of them."
    )


def _generate_image_inputs(config: Any, preprocessor: Any | None) -> InputBatches:
    """Height and width are dynamic if the preprocessor keeps the aspect ratio, as DETR's does."""
    if preprocessor is None:
        side = getattr(config, "image_size", 224)
        shapes = [(getattr(config, "num_channels", 3), side, side)]
    else:
        images = [Image.new("RGB", size) for size in PROBE_IMAGE_SIZES]
        outputs = [preprocessor(image, return_tensors="pt")["pixel_values"] for image in images]
        shapes = [tuple(output.shape[1:]) for output in outputs]
    axes = dict(BATCH_AXIS)
    if len(set(shapes)) == 1:
        batch_shapes = [(batch_size, *shapes[0]) for batch_size in (2, 1)]
    else:
        axes |= {2: "height", 3: "width"}
        batch_shapes = [(2, shapes[0][0], 256, 320), (1, shapes[0][0], 384, 288)]
    batches = [{"pixel_values": generate_floats(*shape)} for shape in batch_shapes]
    return batches, {"pixel_values": axes}


def _generate_audio_inputs(name: str, preprocessor: Any) -> InputBatches:
    """The time axis is dynamic unless the preprocessor pads to one length, as Whisper's does."""
    batches = []
    for batch_size, sample_count in AUDIO_SHAPES:
        waveforms = list(generate_floats(batch_size, sample_count).numpy() / 10)
        features = preprocessor(
            waveforms, sampling_rate=preprocessor.sampling_rate, return_tensors="pt"
        )
        batch = {name: features[name]}
        if "attention_mask" in features:
            batch["attention_mask"] = generate_padding_mask(*features["attention_mask"].shape)
        batches.append(batch)
    dynamic_axes: dict[str, Mapping[int, str]] = {}
    for input_name, tensor in batches[0].items():
        sizes = enumerate(zip(tensor.shape, batches[-1][input_name].shape, strict=True))
        dynamic_axes[input_name] = {axis: "time" for axis, (a, b) in sizes if a != b} | BATCH_AXIS
    return batches, dynamic_axes
