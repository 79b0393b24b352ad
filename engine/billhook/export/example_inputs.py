"""Seeded PyTorch inputs for tracing a model and for testing its export."""

from collections.abc import Sequence

import torch

from billhook.export.definition import TorchTensors

BATCH_AXIS = {0: "batch"}
BATCH_AND_SEQUENCE_AXES = {0: "batch", 1: "sequence"}

TEXT_SHAPES = ((2, 9), (1, 5), (3, 14))
"""(batch size, token count) of the trace, then of each test."""


def generate_floats(*shape: int) -> torch.Tensor:
    """Return standard normal float32 values."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def generate_token_ids(vocabulary_size: int, *shape: int) -> torch.Tensor:
    """Return int64 ids from the middle of the vocabulary, where no special tokens are."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(vocabulary_size // 4, vocabulary_size // 2, shape, generator=generator)


def generate_padding_mask(batch_size: int, length: int) -> torch.Tensor:
    """Return an int64 mask [batch_size, length] whose row i ends in i padded positions."""
    return (torch.arange(length) < length - torch.arange(batch_size)[:, None]).long()


def generate_text_inputs(
    names: Sequence[str], vocabulary_size: int, type_count: int, end_token_id: int | None = None
) -> list[TorchTensors]:
    """Return the inputs `names` at each of `TEXT_SHAPES`, padded on the right.

    `type_count` is the number of token types. The last real token of each row is `end_token_id`.
    """
    batches = []
    for batch_size, length in TEXT_SHAPES:
        mask = generate_padding_mask(batch_size, length)
        token_ids = generate_token_ids(vocabulary_size, batch_size, length)
        if end_token_id is not None:
            token_ids[torch.arange(batch_size), mask.sum(1) - 1] = end_token_id
        types = mask * (torch.arange(length) > length // 2) * min(1, max(0, type_count - 1))
        tensors = {"input_ids": token_ids, "attention_mask": mask, "token_type_ids": types}
        batches.append({name: tensors[name] for name in names})
    return batches
