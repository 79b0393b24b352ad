"""Exports the benchmark models to ONNX."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from benchmarks.architectures import Detector, UNet
from benchmarks.models import SST2_REPOSITORY

DEEPSPARSE_OPSET = 14  # The newest that DeepSparse 1.8 reads.


class FirstOutput(nn.Module):
    """The usual export wrapper. It puts `model.` in front of every parameter name."""

    def __init__(self, model: nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        if len(inputs) == 1:
            return self.model(*inputs)[0]
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


def export_dynamic(model: nn.Module, inputs: dict, axes: dict[int, str], path: Path) -> None:
    """Export with the TorchScript exporter, with the dynamic `axes` in every input."""
    torch.onnx.export(
        FirstOutput(model, list(inputs)).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dict.fromkeys(inputs, axes) | {"output": {0: "batch"}},
        opset_version=DEEPSPARSE_OPSET,
        dynamo=False,
    )


def export_static(model: nn.Module, inputs: dict, path: Path) -> None:
    """Export with PyTorch's default exporter, with the shapes of `inputs`."""
    torch.onnx.export(
        model.eval(), tuple(inputs.values()), path, input_names=list(inputs), external_data=False
    )


def export_resnet50(path: Path) -> None:
    """Export ResNet-50 with a dynamic batch axis."""
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export_dynamic(model, {"input": torch.zeros(1, 3, 224, 224)}, {0: "batch"}, path)


def export_text_model(loader: type, repository: str, path: Path, **options: object) -> None:
    """Export a transformer with dynamic batch and sequence axes."""
    model = loader.from_pretrained(repository, attn_implementation="eager", **options)
    mask = (torch.arange(32) < torch.tensor([[20], [32]])).long()
    inputs = {"input_ids": mask * 1000, "attention_mask": mask}
    export_dynamic(model, inputs, {0: "batch", 1: "sequence"}, path)


def download_minilm(path: Path) -> None:
    """Copy the published ONNX export of all-MiniLM-L6-v2."""
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def export_image_model(build_model: Callable[[], nn.Module], size: int, path: Path) -> None:
    """Export a model for one RGB image of `size` x `size` pixels."""
    torch.manual_seed(0)
    export_static(build_model(), {"input": torch.rand(1, 3, size, size)}, path)


def export_timm_model(name: str, path: Path) -> None:
    """Export a classifier. It has pretrained weights if `name` has a tag, else random ones."""
    export_image_model(partial(timm.create_model, name, pretrained="." in name), 224, path)


def export_encoder(loader: type, repository: str, token_count: int, path: Path) -> None:
    """Export a transformer for one sequence of `token_count` tokens."""
    input_ids = torch.randint(1000, 9000, (1, token_count))
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    export_static(FirstOutput(loader.from_pretrained(repository), list(inputs)), inputs, path)


_ENCODER, _CLASSIFIER = transformers.AutoModel, transformers.AutoModelForSequenceClassification
EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet50": export_resnet50,
    "distilbert": partial(export_text_model, _CLASSIFIER, SST2_REPOSITORY),
    "minilm": download_minilm,
    "bert": partial(export_text_model, _ENCODER, "google-bert/bert-base-uncased"),
    "gpt2": partial(
        export_text_model,
        transformers.AutoModelForCausalLM,
        "openai-community/gpt2",
        use_cache=False,
    ),
    "resnet18": partial(export_timm_model, "resnet18.a1_in1k"),
    "mobilenetv3": partial(export_timm_model, "mobilenetv3_large_100.ra_in1k"),
    "efficientnet": partial(export_timm_model, "efficientnet_b0.ra_in1k"),
    "convnext": partial(export_timm_model, "convnext_tiny"),
    "detector": partial(export_image_model, Detector, 640),
    "minilm_16": partial(export_encoder, _ENCODER, "sentence-transformers/all-MiniLM-L6-v2", 16),
    "reranker_512": partial(
        export_encoder, _CLASSIFIER, "cross-encoder/ms-marco-MiniLM-L6-v2", 512
    ),
    "mpnet_128": partial(export_encoder, _ENCODER, "sentence-transformers/all-mpnet-base-v2", 128),
    "densenet": partial(export_timm_model, "densenet121"),
    "regnet": partial(export_timm_model, "regnety_008"),
    "unet": partial(export_image_model, UNet, 224),
}
