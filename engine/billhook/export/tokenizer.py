"""Load a transformers tokenizer, and save it as a self-contained tokenizer.json."""

import inspect
from pathlib import Path
from typing import Any

import transformers

from billhook.errors import UserError

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.*", "*.model")
MAX_PLAUSIBLE_LENGTH = 1 << 24
"""transformers stores 1e30 as the model_max_length of a tokenizer that has none."""


def load_tokenizer(directory: Path) -> Any | None:
    """Return the tokenizer in `directory`, or None if it has no tokenizer files."""
    if not any(any(directory.glob(pattern)) for pattern in TOKENIZER_FILES):
        return None
    try:
        return transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    except (ValueError, OSError, ImportError) as error:
        raise UserError(f"Cannot load the tokenizer: {str(error).strip()}") from error


def select_text_input_names(model: Any, tokenizer: Any | None) -> list[str]:
    """Return the inputs that `tokenizer` produces and `model` uses."""
    produced = tokenizer.model_input_names if tokenizer is not None else ["token_type_ids"]
    has_token_types = (
        "token_type_ids" in produced
        and "token_type_ids" in inspect.signature(model.forward).parameters
        and getattr(model.config, "type_vocab_size", 0) > 0
    )
    return ["input_ids", "attention_mask", *["token_type_ids"] * has_token_types]


def save_tokenizer(tokenizer: Any, max_length: int | None, directory: Path) -> None:
    """Write the tokenizer files, with the truncation and padding that transformers would apply.

    transformers overrides the settings stored in tokenizer.json on each call, so they are often
    stale. `max_length` is the model's limit in tokens, if it has one.
    """
    tokenizer.save_pretrained(directory)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return
    backend.no_truncation()
    backend.no_padding()
    max_length = min(tokenizer.model_max_length, max_length or MAX_PLAUSIBLE_LENGTH)
    if max_length < MAX_PLAUSIBLE_LENGTH:
        backend.enable_truncation(max_length, direction=tokenizer.truncation_side)
    if tokenizer.pad_token_id is not None:
        backend.enable_padding(
            direction=tokenizer.padding_side,
            pad_id=tokenizer.pad_token_id,
            pad_type_id=tokenizer.pad_token_type_id,
            pad_token=tokenizer.pad_token,
        )
    backend.save(str(directory / "tokenizer.json"), pretty=False)
