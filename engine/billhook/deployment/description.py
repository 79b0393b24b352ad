"""What a compiled model consists of and accepts. Importing this loads no compiler or runtime."""

from dataclasses import dataclass
from typing import Literal

TargetName = Literal["avx512", "avx2", "neon"]
OperatingSystem = Literal["linux", "windows"]

MODEL_NAME = "model.onnx"
HEADER_NAME = "model.h"
LIBRARY_NAMES: dict[OperatingSystem, str] = {"linux": "model.so", "windows": "model.dll"}
MIN_ONNX_RUNTIME_VERSION = "1.17"


@dataclass(frozen=True)
class TensorRange:
    """The type of a tensor, and the smallest and largest size of each axis. -1 is unbounded."""

    name: str
    dtype: str
    min_shape: tuple[int, ...]
    max_shape: tuple[int, ...]

    def format_shape(self) -> str:
        """Return the ranges as `--shape` spells them, such as `[1:32, 128]`."""
        sizes = (
            str(low) if low == high else f"{low}:{'' if high < 0 else high}"
            for low, high in zip(self.min_shape, self.max_shape, strict=True)
        )
        return f"[{', '.join(sizes)}]"


@dataclass(frozen=True)
class CompiledModel:
    """The result of `compile_to_directory`."""

    file_names: tuple[str, ...]
    library_name: str
    inputs: tuple[TensorRange, ...]
    output_names: tuple[str, ...]
    targets: tuple[TargetName, ...]
    operating_system: OperatingSystem
    is_fully_native: bool
    """Whether no node is left to ONNX Runtime, so that the C ABI can run the model."""
    fallback_reasons: dict[str, str]
    """For each node that stays an ordinary ONNX node, why."""
    verified_shape_count: int
    """The input shapes at which it was compared with the original: 0 if it cannot run here."""
