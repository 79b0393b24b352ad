"""Encode inputs that are in memory: texts, pairs, images, waveforms or rows of numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.archives import find_entry
from billhook.samples.audio import AudioEncoder, accepts_audio, decode_audio
from billhook.samples.features import accepts_features, count_features, encode_features
from billhook.samples.image_encoder import ImageEncoder, accepts_images
from billhook.samples.inputs import describe_inputs
from billhook.samples.preprocessing import PREPROCESSOR_FILE
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleSource
from billhook.samples.text_encoder import TextEncoder, accepts_text
from billhook.schemas.dataset_summary import Preview, SampleKind

RawInput = str | Sequence[str] | Image.Image | Array | bytes | Sequence[float]
"""A text, a pair of texts, an image, a row of numbers, or audio.

Audio is a mono waveform at the model's sampling rate, or the bytes of a WAV or FLAC file.
"""

_EXAMPLE_TEXTS = ("Good.", "Anna Weber moved from Hamburg to Lisbon in 2019.", "It is a bad film.")


@dataclass(frozen=True)
class RawEncoder:
    """`encode` converts inputs of `kind`. `examples` are synthetic ones to probe the model with."""

    kind: SampleKind
    encode: Callable[[Sequence[RawInput]], list[Sample]]
    examples: Sequence[RawInput]
    generated_mask: str | None = None
    decode_token: Callable[[int], str] | None = None

    def create_source(self, inputs: Sequence[RawInput]) -> SampleSource:
        """Return `inputs` as unlabelled samples."""
        return SampleSource(
            self.kind,
            len(inputs),
            False,
            lambda indexes: self.encode([inputs[index] for index in indexes]),
            lambda index: Preview(f"input {index}"),
            generated_mask=self.generated_mask,
            decode_token=self.decode_token,
        )


def create_raw_encoder(context: ReaderContext) -> RawEncoder:
    """Return the encoder for the kind of input that the model takes."""
    specs = context.specs
    if accepts_images(specs):
        return _create_image_encoder(context)
    is_tabular = accepts_features(specs) and not any(spec.vocabulary for spec in specs)
    is_audio = context.settings.task == "ctc" or find_entry(context.entries, PREPROCESSOR_FILE)
    if accepts_audio(specs) and (is_audio or not is_tabular):
        return _create_audio_encoder(context)
    if is_tabular:
        return _create_feature_encoder(context)
    if accepts_text(specs):
        return _create_text_encoder(context)
    raise UserError(
        f"The model takes {describe_inputs(specs)}, which is neither text, an image, a waveform "
        "nor a row of numbers."
    )


def _create_text_encoder(context: ReaderContext) -> RawEncoder:
    encoder = TextEncoder(context)

    def validate_text(item: RawInput, origin: str) -> Sequence[str]:
        parts = [item] if isinstance(item, str) else item if isinstance(item, list | tuple) else []
        texts = [part.encode(errors="replace").decode() for part in parts if isinstance(part, str)]
        if len(texts) != len(parts) or len(texts) not in (1, 2):
            raise _make_type_error(item, origin, "a text or a pair of texts")
        return texts

    def encode_texts(inputs: Sequence[RawInput]) -> list[Sample]:
        origins = [f"input {index}" for index in range(len(inputs))]
        return encoder.encode(list(map(validate_text, inputs, origins, strict=True)), origins)

    return RawEncoder(
        "text", encode_texts, _EXAMPLE_TEXTS, encoder.mask_input, encoder.decode_token
    )


def _create_image_encoder(context: ReaderContext) -> RawEncoder:
    encoder = ImageEncoder(context)

    def encode_image(item: RawInput, origin: str) -> Sample:
        if not isinstance(item, Image.Image):
            raise _make_type_error(item, origin, "a PIL image")
        return encoder.encode(item, origin)

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    example = Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC)
    return RawEncoder("images", _encode_each(encode_image), [example])


def _create_audio_encoder(context: ReaderContext) -> RawEncoder:
    encoder = AudioEncoder(context)

    def encode_recording(item: RawInput, origin: str) -> Sample:
        if isinstance(item, bytes):
            return encoder.encode(*decode_audio(item, origin), origin)
        return encoder.encode(_convert_to_floats(item, origin), encoder.sampling_rate, origin)

    examples = list(0.01 * np.random.default_rng(0).standard_normal((2, encoder.sampling_rate)))
    return RawEncoder("audio", _encode_each(encode_recording), examples)


def _create_feature_encoder(context: ReaderContext) -> RawEncoder:
    def encode_row(item: RawInput, origin: str) -> Sample:
        return encode_features(_convert_to_floats(item, origin), context.specs, origin)

    examples = list(np.random.default_rng(0).integers(0, 2, (8, count_features(context.specs))))
    return RawEncoder("table", _encode_each(encode_row), examples)


def _encode_each(
    encode: Callable[[RawInput, str], Sample],
) -> Callable[[Sequence[RawInput]], list[Sample]]:
    return lambda inputs: [encode(item, f"input {index}") for index, item in enumerate(inputs)]


def _convert_to_floats(item: RawInput, origin: str) -> Array:
    try:
        return np.asarray(item, np.float64)
    except (TypeError, ValueError) as error:
        raise _make_type_error(item, origin, "an array of numbers") from error


def _make_type_error(item: object, origin: str, expected: str) -> UserError:
    return UserError(f"{origin} is {repr(item)[:60]}; expected {expected}.")
