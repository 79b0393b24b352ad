"""Define the export of a timm model, with its preprocessing and classes in transformers' format."""

import json
from pathlib import Path
from typing import Any

import timm
from PIL import Image
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

from billhook.export.checkpoint import PretrainedCheckpoint
from billhook.export.definition import ExportDefinition, GraphDefinition, TorchTensors
from billhook.export.example_inputs import BATCH_AXIS, generate_floats


def define_export(checkpoint: PretrainedCheckpoint) -> ExportDefinition:
    """Define a graph from `pixel_values` to `logits` or, without a head, to `pooler_output`."""
    with timm.layers.set_layer_config(exportable=True):
        model = timm.create_model(f"local-dir:{checkpoint.directory}", pretrained=True).eval()
    data_config = resolve_model_data_config(model)
    trace_inputs, *test_inputs = (
        {"pixel_values": generate_floats(batch_size, *data_config["input_size"])}
        for batch_size in (2, 1)
    )
    output_name = "logits" if model.num_classes else "pooler_output"

    def forward(tensors: TorchTensors) -> TorchTensors:
        return {output_name: model(tensors["pixel_values"])}

    documents = {"config.json": checkpoint.config | _describe_classes(model, checkpoint.config)}
    notes = []
    if data_config["crop_mode"] == "border":
        notes.append("No preprocessor_config.json is written: it cannot express crop_mode=border.")
    else:
        documents["preprocessor_config.json"] = _describe_preprocessing(data_config)

    def write_companions(directory: Path) -> None:
        for name, document in documents.items():
            (directory / name).write_text(json.dumps(document, indent=2), encoding="utf-8")

    graph = GraphDefinition(model, forward, {"pixel_values": BATCH_AXIS}, trace_inputs, test_inputs)
    return ExportDefinition(checkpoint.config["architecture"], [graph], write_companions, notes)


def _describe_classes(model: Any, config: dict[str, Any]) -> dict[str, dict[str, str]]:
    names = config.get("label_names")
    if not names and (subset := infer_imagenet_subset(model)):
        info = ImageNetInfo(subset)
        names = [info.index_to_description(index) for index in range(info.num_classes())]
    if not names:
        return {}
    indexed_names = names.items() if isinstance(names, dict) else enumerate(names)
    return {"id2label": {str(index): name for index, name in indexed_names}}


def _describe_preprocessing(data_config: dict[str, Any]) -> dict[str, Any]:
    """Translate timm's evaluation transform: resize to size / crop_pct, then center crop."""
    _, height, width = data_config["input_size"]
    resized_height, resized_width = (
        int(side / data_config["crop_pct"]) for side in (height, width)
    )
    size = {"shortest_edge": max(resized_height, resized_width)}
    if data_config["crop_mode"] == "squash":
        size = {"height": resized_height, "width": resized_width}
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": size,
        "resample": int(Image.Resampling[data_config["interpolation"].upper()]),
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": list(data_config["mean"]),
        "image_std": list(data_config["std"]),
    }
