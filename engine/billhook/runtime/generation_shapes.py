"""The input shapes with which a decoder generates text, for compiling it when it is loaded."""

from collections.abc import Sequence

import numpy as np

from billhook.graph.inputs import Feed, TensorSpec

# Programs serve any length above 1, so this is only an example.
PROMPT_LENGTH = 8


def list_generation_feeds(specs: Sequence[TensorSpec]) -> list[Feed]:
    """Return inputs for one sequence's prompt and for a later token, or none for another model.

    A decoder has integer inputs [batch, tokens] and a float cache [batch, heads, past, size].
    """
    dynamic_specs = [spec for spec in specs if not _is_static(spec)]
    cache_specs = [spec for spec in dynamic_specs if _has_layout(spec, "f", [False, True, False])]
    token_specs = [spec for spec in dynamic_specs if _has_layout(spec, "ib", [True])]
    if not cache_specs or not token_specs or len(cache_specs + token_specs) < len(dynamic_specs):
        return []

    def create_array(spec: TensorSpec, past_count: int, token_count: int) -> np.ndarray:
        length = past_count if spec in cache_specs else token_count
        length += past_count if "mask" in spec.name else 0
        sizes = enumerate(spec.dims or ())
        return np.ones(
            [n if isinstance(n, int) else length if a else 1 for a, n in sizes], spec.dtype
        )

    return [
        {spec.name: create_array(spec, *counts) for spec in specs}
        for counts in ((0, PROMPT_LENGTH), (PROMPT_LENGTH, 1))
    ]


def _is_static(spec: TensorSpec) -> bool:
    has_shape = spec.dims is not None and all(isinstance(size, int) for size in spec.dims)
    return has_shape and spec.dtype is not None


def _has_layout(spec: TensorSpec, dtype_kinds: str, is_dynamic: list[bool]) -> bool:
    """`is_dynamic` describes the axes after the batch."""
    if spec.dtype is None or spec.dims is None or spec.dtype.kind not in dtype_kinds:
        return False
    return [not isinstance(size, int) for size in spec.dims[1:]] == is_dynamic
