"""Quantization-aware training (Jacob et al., 2018) with the int8 format of one-shot quantization.

A layer's input is uint8 with one scale and zero point. Its weight is symmetric int8 with a scale
for each output channel, which commutes with folding a batch norm. Biases and outputs stay in
float. `torch.onnx.export` writes PyTorch's fake quantization operators as QuantizeLinear and
DequantizeLinear. Forward hooks apply them, so the model's `state_dict` keeps its keys.
"""

from typing import Any

import torch
from torch import nn

from billhook.compression.quantization.rounding import MAX_DEPTHWISE_WEIGHT, MAX_WEIGHT
from billhook.errors import UserError
from billhook.recipes.binding import rename_parameters
from billhook.recipes.modifiers import Quantization
from billhook.recipes.recipe import Recipe
from billhook.recipes.torch.parameters import is_transposed, list_modules

OBSERVER_MOMENTUM = 0.01
_UINT8_MAX = 255
_MIN_SCALE = 1e-12

InputRanges = dict[str, tuple[float, float]]
"""The observed minimum and maximum of each layer's input, by module path."""


class FakeQuantizer:
    """Applies the recipe's `!QuantizationModifier` to the model's Conv and Linear modules."""

    def __init__(self, recipe: Recipe, modifier: Quantization, model: nn.Module) -> None:
        self._modifier = modifier
        self._epoch = -1.0
        self._is_finished = False
        self.input_ranges: InputRanges = {}
        named = rename_parameters(
            recipe, {f"{path}.weight": module for path, module in list_modules(model)}
        )
        modules = {name.removesuffix(".weight"): module for name, module in named.items()}
        class_names = {type(module).__name__ for module in modules.values()}
        if unknown := sorted(set(modifier.ignore) - modules.keys() - class_names):
            raise UserError(
                f"ignore of !QuantizationModifier names {', '.join(unknown)}, "
                "which is neither a module path nor a module class of this model."
            )
        ignored = {
            child
            for path, module in modules.items()
            if path in modifier.ignore or type(module).__name__ in modifier.ignore
            for child in module.modules()
        }
        self._paths = {
            module: path
            for path, module in modules.items()
            if _is_quantizable(module) and module not in ignored
        }
        self._batch_norms = [
            module
            for module in model.modules()
            if isinstance(module, nn.modules.batchnorm._BatchNorm)
        ]
        self._weight_scales: dict[nn.Module, torch.Tensor] = {}

    def attach(self) -> None:
        """Register the forward hooks, which have no effect before the modifier's start."""
        for module in self._paths:
            module.register_forward_pre_hook(self._quantize_operands)
            module.register_forward_hook(self._restore_weight, always_call=True)
        for module in self._batch_norms:
            module.register_forward_pre_hook(self._freeze_statistics)

    def set_epoch(self, epoch: float) -> None:
        """Set the epoch of the following forward passes."""
        self._epoch = epoch

    def finish(self) -> None:
        """Fix all scales, so that an exported graph holds them as constants."""
        self._is_finished = True
        self._weight_scales = {module: _compute_weight_scales(module) for module in self._paths}

    def _has_reached(self, epoch: float | None) -> bool:
        return epoch is not None and 0 <= epoch <= self._epoch

    def _freeze_statistics(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if self._has_reached(self._modifier.freeze_bn_stats_epoch) and not self._is_finished:
            module.eval()

    def _quantize_operands(self, module: nn.Module, args: tuple[Any, ...]) -> Any:
        if not self._has_reached(self._modifier.start):
            return None
        activation, path = args[0], self._paths[module]
        if module.training and not self._is_finished:
            self._observe_input(path, activation)
        if path not in self.input_ranges:
            return None
        minimum, maximum = self.input_ranges[path]
        scale = max((maximum - minimum) / _UINT8_MAX, _MIN_SCALE)
        quantized = _fake_quantize_input(activation.float(), scale, round(-minimum / scale))
        scales = self._weight_scales.get(module)
        scales = _compute_weight_scales(module) if scales is None else scales
        scales = scales.to(module.weight.device)
        # An instance attribute takes precedence over the registered parameter during `forward`.
        vars(module)["weight"] = torch.fake_quantize_per_channel_affine(
            module.weight.float(),
            scales,
            torch.zeros(scales.shape, dtype=torch.int32, device=scales.device),
            int(is_transposed(module)),
            -128,
            127,
        ).to(module.weight.dtype)
        return quantized.to(activation.dtype), *args[1:]

    def _restore_weight(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        vars(module).pop("weight", None)

    def _observe_input(self, path: str, activation: torch.Tensor) -> None:
        """Update the exponential moving average of the input's range, which always includes 0."""
        is_fixed = self._has_reached(self._modifier.disable_quantization_observer_epoch)
        if is_fixed and path in self.input_ranges:
            return
        bounds = torch.stack(activation.detach().float().aminmax())
        if not bounds.isfinite().all():
            return
        minimum, maximum = min(float(bounds[0]), 0.0), max(float(bounds[1]), 0.0)
        old_minimum, old_maximum = self.input_ranges.get(path, (minimum, maximum))
        self.input_ranges[path] = (
            old_minimum + OBSERVER_MOMENTUM * (minimum - old_minimum),
            old_maximum + OBSERVER_MOMENTUM * (maximum - old_maximum),
        )


def _fake_quantize_input(activation: torch.Tensor, scale: float, zero_point: int) -> torch.Tensor:
    if not torch.onnx.is_in_onnx_export() or torch.jit.is_tracing():
        return torch.fake_quantize_per_tensor_affine(activation, scale, zero_point, 0, _UINT8_MAX)
    # torch.export cannot trace that operator with dynamic shapes.
    parameters = torch.tensor(scale), torch.tensor(zero_point, dtype=torch.uint8)
    integers = torch.onnx.ops.symbolic(
        "QuantizeLinear", (activation, *parameters), dtype=torch.uint8, shape=activation.shape
    )
    return torch.onnx.ops.symbolic(
        "DequantizeLinear", (integers, *parameters), dtype=torch.float32, shape=activation.shape
    )


def _is_quantizable(module: nn.Module) -> bool:
    is_gpt2_linear = type(module).__name__ == "Conv1D"
    return is_gpt2_linear or isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)


def _compute_weight_scales(module: nn.Module) -> torch.Tensor:
    weight = module.weight.detach().float()
    rows = weight.T if is_transposed(module) else weight.flatten(1)
    is_depthwise = 1 < getattr(module, "groups", 1) == len(rows)
    scales = rows.abs().amax(1) / (MAX_DEPTHWISE_WEIGHT if is_depthwise else MAX_WEIGHT)
    # Runtimes divide the bias by the scale into an int32, which must not overflow for a zero row.
    return scales.clamp(min=1e-3 * scales.max() + _MIN_SCALE)
