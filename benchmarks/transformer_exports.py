"""Export the pretrained transformers that `benchmarks.transformer_scenarios` times.

python -m benchmarks.transformer_exports OUTPUT_DIRECTORY [NAME...]

Requires torch, transformers and onnxscript. Writes NAME.onnx, and for a model with static shapes
NAME.npz with one input batch. A decoder's inputs are `input_ids`, `attention_mask` and the
`past_key_values.{layer}.{key,value}` of its key-value cache.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, DynamicCache


class EncoderWrapper(torch.nn.Module):
    """Takes the inputs named `input_names` by position, and returns the last hidden state."""

    def __init__(self, model: torch.nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


class DecoderWrapper(torch.nn.Module):
    """Takes and returns the key-value cache as a flat list of tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, index)
        logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def export_encoder(model: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> None:
    """Export `model` with the static shapes of `inputs`, and save `inputs` beside it."""
    wrapper, names = EncoderWrapper(model, list(inputs)).eval(), list(inputs)
    torch.onnx.export(wrapper, tuple(inputs.values()), path, input_names=names, external_data=False)
    np.savez(path.with_suffix(".npz"), **{name: x.numpy() for name, x in inputs.items()})


def export_decoder(repository: str, path: Path) -> None:
    """Export a causal language model with dynamic batch, sequence and cache lengths."""
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    config = model.config
    head_count = getattr(config, "num_key_value_heads", config.num_attention_heads)
    cache_shape = (2, head_count, 5, config.hidden_size // config.num_attention_heads)
    names = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    input_ids, mask = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    dynamic = torch.export.Dim.DYNAMIC
    torch.onnx.export(
        DecoderWrapper(model).eval(),
        (input_ids, mask, [torch.zeros(cache_shape) for _ in names]),
        path,
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(*[{0: dynamic, 1: dynamic}] * 2, [{0: dynamic, 2: dynamic}] * len(names)),
        external_data=False,
    )


def export_bert(path: Path) -> None:
    """Export BERT-base for one sequence of 512 tokens."""
    input_ids = torch.randint(1000, 9000, (1, 512))
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    export_encoder(AutoModel.from_pretrained("google-bert/bert-base-uncased"), inputs, path)


def export_whisper_encoder(path: Path) -> None:
    """Export the encoder of Whisper tiny, which attends over 1,500 positions."""
    encoder = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    export_encoder(encoder, {"input_features": torch.randn(1, 80, 3000)}, path)


def export_dinov2(path: Path) -> None:
    """Export DINOv2 small, a vision transformer with 257 tokens."""
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    export_encoder(model, {"pixel_values": torch.randn(1, 3, 224, 224)}, path)


EXPORTERS: dict[str, Callable[[Path], None]] = {
    "distilgpt2": lambda path: export_decoder("distilbert/distilgpt2", path),
    "smollm2": lambda path: export_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", path),
    "bert_512": export_bert,
    "whisper_encoder": export_whisper_encoder,
    "dinov2": export_dinov2,
}

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:] or EXPORTERS:
        torch.manual_seed(0)
        EXPORTERS[model_name](output_directory / f"{model_name}.onnx")
