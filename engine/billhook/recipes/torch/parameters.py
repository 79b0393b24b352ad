"""The parameters of a PyTorch model, in the form that the recipe executor takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import nn

from billhook.arrays import Array
from billhook.recipes.binding import ModelParameter

_PRUNABLE_MODULES = nn.Linear | nn.Embedding | nn.modules.conv._ConvNd | nn.MultiheadAttention


@dataclass(eq=False)
class TorchParameter(ModelParameter):
    """A ModelParameter backed by `tensor`."""

    tensor: torch.Tensor

    def read(self) -> Array:
        """Return the values in the stored layout, as float32."""
        return cast(Array, self.tensor.detach().float().cpu().numpy())

    def convert_mask(self, keep: Array) -> object:
        """Return `keep` in the tensor's dtype and layout, which is faster than masked_fill_."""
        return torch.empty_like(self.tensor).copy_(torch.from_numpy(keep))

    def apply_mask(self, mask: object) -> None:
        """Multiply the tensor by `mask`. Adding to zero turns -0.0 into 0.0 in the same pass."""
        with torch.no_grad():
            torch.addcmul(self.tensor.new_zeros(()), self.tensor, mask, out=self.tensor)


def unwrap_model(model: nn.Module) -> nn.Module:
    """Return the module inside DataParallel, DistributedDataParallel and torch.compile."""
    wrappers = nn.DataParallel | nn.parallel.DistributedDataParallel
    while isinstance(model, wrappers) or hasattr(model, "_orig_mod"):
        model = next(model.children())
    return model


def list_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield each module under each of its paths, without the segments that torch.compile adds."""
    for path, module in unwrap_model(model).named_modules(remove_duplicate=False):
        yield path.replace("._orig_mod", ""), module


def is_transposed(module: nn.Module) -> bool:
    """Return whether the module's weight is [inputs, outputs, ...], as in GPT-2's Conv1D."""
    return type(module).__name__ == "Conv1D" or getattr(module, "transposed", False) is True


def list_parameters(model: nn.Module) -> dict[str, TorchParameter]:
    """Return the model's parameters by name."""
    parameters: dict[str, TorchParameter] = {}
    by_tensor: dict[torch.Tensor, TorchParameter] = {}
    for path, module in list_modules(model):
        for attribute, tensor in module.named_parameters(recurse=False):
            name = f"{path}.{attribute}".removeprefix(".")
            axes = list(range(tensor.ndim))
            if attribute == "weight" and is_transposed(module):
                axes[:2] = 1, 0
            is_prunable = attribute.endswith("weight") and (
                is_transposed(module) or isinstance(module, _PRUNABLE_MODULES)
            )
            parameter = TorchParameter(name, tuple(tensor.shape), tuple(axes), is_prunable, tensor)
            parameters[name] = by_tensor.setdefault(tensor, parameter)
    return parameters
