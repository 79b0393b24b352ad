"""Convert texts and pairs of texts to model inputs."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from tokenizers import Encoding

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.batch_detection import MASK_NAME
from billhook.samples.inputs import SampleInputSpec, describe_inputs
from billhook.samples.model_metadata import read_optional_config
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleContext
from billhook.samples.tokenizer import load_tokenizer
from billhook.schemas.sample_settings import MAX_TEXT_LENGTH, MIN_TEXT_LENGTH

_DEFAULT_MAX_LENGTH = 512
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>")

_InputRole = Literal["ids", "attention_mask", "type_ids", "positions", "cache"]


def accepts_text(specs: Sequence[SampleInputSpec]) -> bool:
    """Return whether a tokenizer can fill every one of `specs`."""
    roles = list(map(get_input_role, specs))
    return None not in roles and roles.count("ids") == 1


class TextEncoder:
    """A tokenizer that is configured for one model. It also supplies a decoder's empty cache."""

    def __init__(self, context: ReaderContext) -> None:
        specs = context.specs
        self._roles = {spec: get_input_role(spec) for spec in specs}
        if not accepts_text(specs):
            unfilled = [spec for spec, role in self._roles.items() if role in (None, "ids")]
            raise UserError(
                f"A tokenizer cannot fill the input '{(unfilled or specs)[-1].name}'. The model "
                f"takes {describe_inputs(specs)}; give such samples as arrays in a .npz file."
            )
        specs_by_role = {role: spec for spec, role in self._roles.items()}
        mask, ids = specs_by_role.get("attention_mask"), specs_by_role["ids"]
        self.mask_input = mask.name if mask else None
        self._tokenizer, self.origin = load_tokenizer(context.settings.tokenizer, context.entries)
        fixed_length = ids.shape[1 - ids.batch_axis] if ids.shape else None
        self.max_length = self._choose_max_length(context, fixed_length)
        truncation = (self._tokenizer.truncation or {}) | {"max_length": self.max_length}
        self._tokenizer.enable_truncation(**truncation | {"stride": 0})
        self._configure_padding(fixed_length)

    def encode(self, texts: Sequence[Sequence[str]], origins: Sequence[str]) -> list[Sample]:
        """Tokenize each text or pair in `texts`. `origins` name them in error messages."""
        return [
            Sample(
                {
                    spec.name: spec.create_empty_cache()
                    if role == "cache"
                    else spec.convert_sample(_get_input_values(encoding, str(role)), origin)
                    for spec, role in self._roles.items()
                },
                None,
                _build_context(encoding, tuple(text)),
            )
            for text, encoding, origin in zip(texts, self._tokenize(texts), origins, strict=True)
        ]

    def list_tokens(self, text: Sequence[str]) -> tuple[str, ...]:
        """Return the tokens of a text or a pair, without padding."""
        [encoding] = self._tokenize([text])
        pairs = zip(encoding.tokens, encoding.attention_mask, strict=True)
        return tuple(token for token, is_real in pairs if is_real)

    def decode_token(self, token_id: int) -> str:
        """Return the text of one token."""
        return str(self._tokenizer.decode([token_id], skip_special_tokens=False))

    def _tokenize(self, texts: Sequence[Sequence[str]]) -> list[Encoding]:
        inputs = [text[0] if len(text) == 1 else tuple(text) for text in texts]
        try:
            return list(self._tokenizer.encode_batch(inputs))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"The tokenizer cannot encode the text: {error}") from error

    def _choose_max_length(self, context: ReaderContext, fixed_length: int | None) -> int:
        # sentence-transformers overrides the truncation in tokenizer.json with its own.
        configured = (
            read_optional_config(context.entries, "sentence_bert_config.json").get(
                "max_seq_length"
            ),
            (self._tokenizer.truncation or {}).get("max_length"),
        )
        valid = (
            limit for limit in configured if isinstance(limit, int) and limit >= MIN_TEXT_LENGTH
        )
        length = context.settings.max_length or fixed_length or next(valid, _DEFAULT_MAX_LENGTH)
        return min(length, fixed_length or MAX_TEXT_LENGTH)

    def _configure_padding(self, fixed_length: int | None) -> None:
        """Keep the tokenizer's side, token and type id of padding, but not its length."""
        if not fixed_length and not self.mask_input:
            self._tokenizer.no_padding()
            return
        ids = (self._tokenizer.token_to_id(token) for token in _PAD_TOKENS)
        defaults = {"pad_id": next((pad_id for pad_id in ids if pad_id is not None), 0)}
        lengths = {"length": fixed_length, "pad_to_multiple_of": None}
        self._tokenizer.enable_padding(**defaults | (self._tokenizer.padding or {}) | lengths)


def get_input_role(spec: SampleInputSpec) -> _InputRole | None:
    """Return what a tokenizer supplies for the input `spec`, or None if it cannot fill it."""
    name = spec.name.lower()
    if spec.is_cache:
        return "cache"
    if spec.rank not in (None, 2):
        return None
    if MASK_NAME.search(name) and "ids" not in name and ("mask" in name or not spec.vocabulary):
        return "attention_mask"
    if "type" in name or "segment" in name:
        return "type_ids"
    if "position" in name:
        return "positions"
    return "ids" if spec.dtype.kind in "iu" and "decoder" not in name else None


def _get_input_values(encoding: Encoding, role: str) -> Array:
    if role == "positions":  # They start at the first real token, also after left padding.
        return np.asarray(np.maximum(np.cumsum(encoding.attention_mask) - 1, 0))
    return np.array(getattr(encoding, role))


def _build_context(encoding: Encoding, texts: tuple[str, ...]) -> SampleContext:
    is_real = encoding.attention_mask
    start = is_real.index(1) if 1 in is_real else 0
    real = slice(start, start + sum(is_real))
    return SampleContext(
        token_ids=np.array(encoding.ids[real]),
        offsets=tuple(encoding.offsets[real]),
        word_indexes=tuple(encoding.word_ids[real]),
        texts=texts,
    )
