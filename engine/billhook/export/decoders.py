"""Define decoders with a key-value cache, under the input and output names that Optimum uses.

`past_key_values.N.key` and `.value` have the shape [batch, heads, past_sequence, head size], with
past_sequence 0 on the first call. `present.N.key` and `.value` are the cache for the next call.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers

from billhook.errors import UserError
from billhook.export.definition import MODEL_FILE, GraphDefinition, TorchTensors
from billhook.export.example_inputs import (
    BATCH_AND_SEQUENCE_AXES,
    generate_floats,
    generate_padding_mask,
    generate_token_ids,
)

DECODER_FILE = "decoder_model.onnx"
CACHE_AXES = {0: "batch", 2: "past_sequence"}

DECODER_SHAPES = ((2, 3, 5), (1, 6, 0), (3, 1, 4))
"""(batch size, new tokens, cached tokens) of the trace, of a prefill, and of a decoding step."""


def define_causal_decoder(model: Any) -> GraphDefinition:
    """Define a causal language model whose one graph serves the prefill and each later step."""
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    names = ["input_ids", "attention_mask", *["position_ids"] * takes_positions]

    def forward(tensors: TorchTensors) -> TorchTensors:
        cache = _build_cache(tensors)
        output = model(
            **{name: tensors[name] for name in names}, past_key_values=cache, use_cache=True
        )
        return {"logits": output.logits} | _flatten_cache(cache)

    def generate_inputs(batch_size: int, token_count: int, past_count: int) -> TorchTensors:
        # Batched generation pads on the left.
        total_count = past_count + token_count
        mask = (torch.arange(total_count) >= torch.arange(batch_size)[:, None]).long()
        tensors = {
            "input_ids": generate_token_ids(model.config.vocab_size, batch_size, token_count),
            "attention_mask": mask,
            "position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, past_count:].contiguous(),
        }
        return {name: tensors[name] for name in names}

    axes = dict.fromkeys(names, BATCH_AND_SEQUENCE_AXES)
    axes["attention_mask"] = {0: "batch", 1: "total_sequence"}
    return _define_decoder(model, forward, generate_inputs, axes, MODEL_FILE)


def define_cross_attention_decoder(model: Any, encoder: GraphDefinition) -> GraphDefinition:
    """Define the decoder of a sequence-to-sequence model. Only self-attention is cached."""
    with torch.no_grad():
        states = encoder.forward(encoder.test_inputs[0])["last_hidden_state"]
    has_mask = "input_ids" in encoder.trace_inputs

    def forward(tensors: TorchTensors) -> TorchTensors:
        cache = _build_cache(tensors)
        output = model(
            decoder_input_ids=tensors["input_ids"],
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(
                tensors["encoder_hidden_states"]
            ),
            past_key_values=transformers.EncoderDecoderCache(cache, transformers.DynamicCache()),
            use_cache=True,
            **({"attention_mask": tensors["encoder_attention_mask"]} if has_mask else {}),
        )
        return {"logits": output.logits} | _flatten_cache(cache)

    def generate_inputs(batch_size: int, token_count: int, past_count: int) -> TorchTensors:
        vocabulary_size = model.config.get_text_config(decoder=True).vocab_size
        source_length = 7 + batch_size
        tensors = {
            "input_ids": generate_token_ids(vocabulary_size, batch_size, token_count),
            "encoder_hidden_states": states.std()
            * generate_floats(batch_size, source_length, states.shape[-1]),
        }
        if has_mask:
            tensors["encoder_attention_mask"] = generate_padding_mask(batch_size, source_length)
        return tensors

    source_axes = {0: "batch", 1: "encoder_sequence"}
    axes = {"input_ids": BATCH_AND_SEQUENCE_AXES, "encoder_hidden_states": source_axes}
    if has_mask:
        axes["encoder_attention_mask"] = source_axes
    return _define_decoder(model, forward, generate_inputs, axes, DECODER_FILE)


def _define_decoder(
    model: Any,
    forward: Callable[[TorchTensors], TorchTensors],
    generate_inputs: Callable[[int, int, int], TorchTensors],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    file_name: str,
) -> GraphDefinition:
    """Add the cache to the inputs of `generate_inputs`. A call without one shows its shapes."""
    with torch.no_grad():
        outputs = forward(generate_inputs(1, 2, 0))
    cache_shapes = {
        name.replace("present.", "past_key_values."): tensor.shape
        for name, tensor in outputs.items()
        if name.startswith("present.")
    }
    if not cache_shapes:
        raise UserError(f"Cannot export {type(model).__name__}: it has no key-value cache.")
    trace_inputs, *test_inputs = (
        generate_inputs(batch_size, token_count, past_count)
        | {
            name: generate_floats(batch_size, shape[1], past_count, shape[3])
            for name, shape in cache_shapes.items()
        }
        for batch_size, token_count, past_count in DECODER_SHAPES
    )
    axes = {**dynamic_axes, **dict.fromkeys(cache_shapes, CACHE_AXES)}
    return GraphDefinition(model, forward, axes, trace_inputs, test_inputs, file_name)


def _build_cache(tensors: TorchTensors) -> Any:
    cache = transformers.DynamicCache()
    layer_count = sum(name.endswith(".key") for name in tensors)
    for index in range(layer_count):
        keys, values = (tensors[f"past_key_values.{index}.{part}"] for part in ("key", "value"))
        cache.update(keys, values, index)
    return cache


def _flatten_cache(cache: Any) -> TorchTensors:
    return {
        f"present.{index}.{part}": tensor
        for index, layer in enumerate(cache.layers)
        for part, tensor in [("key", layer.keys), ("value", layer.values)]
    }
