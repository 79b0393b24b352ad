"""Read WAV and FLAC recordings as the samples of a model that takes waveforms."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.archives import FileEntry, find_entry
from billhook.samples.batch_detection import MASK_NAME
from billhook.samples.file_labels import label_files
from billhook.samples.inputs import SampleInputSpec, describe_inputs
from billhook.samples.preprocessing import PREPROCESSOR_FILE
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleSource
from billhook.schemas.dataset_summary import Preview
from billhook.schemas.sample_settings import MAX_SAMPLING_RATE, MIN_SAMPLING_RATE

DEFAULT_SAMPLING_RATE = 16_000
_MAX_SECONDS = 3600
_VARIANCE_EPSILON = 1e-7  # As in transformers' Wav2Vec2FeatureExtractor.


def accepts_audio(specs: Sequence[SampleInputSpec]) -> bool:
    """Return whether `specs` are one float input of [batch, time], and optionally its mask."""
    waveforms = [spec for spec in specs if not MASK_NAME.search(spec.name)]
    return len(waveforms) == 1 and waveforms[0].rank == 2 and waveforms[0].dtype.kind == "f"


def decode_audio(content: bytes, origin: str) -> tuple[Array, int]:
    """Return the mono waveform in the file `content`, in [-1, 1], and its sampling rate in Hz."""
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            rate = file.samplerate
            if not MIN_SAMPLING_RATE <= rate <= MAX_SAMPLING_RATE or not (
                0 < file.frames <= _MAX_SECONDS * rate
            ):
                raise UserError(
                    f"{origin} has {file.frames:,} frames at {rate} Hz; expected up to "
                    f"{_MAX_SECONDS} s at {MIN_SAMPLING_RATE} to {MAX_SAMPLING_RATE} Hz."
                )
            return file.read(dtype="float32", always_2d=True).mean(axis=1), rate
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read the recording {origin}: {error.error_string}") from error


class AudioEncoder:
    """Resamples waveforms to `sampling_rate`, and normalizes them if the model expects that."""

    def __init__(self, context: ReaderContext) -> None:
        if not accepts_audio(context.specs):
            raise UserError(
                f"Recordings need a model with one input of [batch, time], but this one takes "
                f"{describe_inputs(context.specs)}. Give its features as arrays in a .npz file."
            )
        entry = find_entry(context.entries, PREPROCESSOR_FILE)
        config = entry.read_json() if entry else {}
        extractor = config.get("feature_extractor_type", "Wav2Vec2FeatureExtractor")
        rate = context.settings.sampling_rate or config.get("sampling_rate", DEFAULT_SAMPLING_RATE)
        if extractor != "Wav2Vec2FeatureExtractor" or not isinstance(rate, int) or rate <= 0:
            raise UserError(
                f"{PREPROCESSOR_FILE} describes {extractor} at {rate} Hz; only "
                "Wav2Vec2FeatureExtractor is supported. Give features as arrays in a .npz file."
            )
        self.sampling_rate = rate
        self.normalizes = bool(config.get("do_normalize", bool(entry)))
        self._spec, *self._mask_specs = sorted(
            context.specs, key=lambda spec: bool(MASK_NAME.search(spec.name))
        )

    def encode(self, waveform: Array, sampling_rate: int, origin: str) -> Sample:
        """Return the inputs for a mono `waveform`. `origin` names it in error messages."""
        if waveform.ndim != 1 or waveform.dtype.kind != "f" or not waveform.size:
            raise UserError(
                f"{origin} is {waveform.dtype} {list(waveform.shape)}; expected a mono waveform "
                "of floats."
            )
        if sampling_rate != self.sampling_rate:
            from scipy.signal import resample_poly

            divisor = math.gcd(sampling_rate, self.sampling_rate)
            waveform = resample_poly(
                waveform, self.sampling_rate // divisor, sampling_rate // divisor
            )
        if self.normalizes:
            waveform = (waveform - waveform.mean()) / np.sqrt(waveform.var() + _VARIANCE_EPSILON)
        length = (self._spec.shape or ())[1] or len(waveform)
        padding = (0, max(0, length - len(waveform)))
        arrays = {self._spec: waveform} | dict.fromkeys(self._mask_specs, np.ones(len(waveform)))
        inputs = {
            spec.name: spec.convert_sample(np.pad(array, padding)[:length], origin)
            for spec, array in arrays.items()
        }
        return Sample(inputs, None)


def open_audio(
    files: Sequence[FileEntry], table: FileEntry | None, context: ReaderContext
) -> SampleSource:
    """Return the recordings `files`, labelled by transcripts or by classes."""
    encoder, labelled = AudioEncoder(context), label_files(files, table, context)
    files = labelled.files

    def decode_file(index: int) -> tuple[Array, int]:
        return decode_audio(files[index].read(), files[index].name)

    def read_recording(index: int) -> Sample:
        sample = encoder.encode(*decode_file(index), files[index].name)
        return replace(sample, label=labelled.labels.get_label(index))

    def preview_recording(index: int) -> Preview:
        waveform, rate = decode_file(index)
        text = f"{len(waveform) / rate:.1f} s at {rate} Hz"
        return Preview(files[index].name, labelled.get_text(index), text=text)

    for index in range(len(files)):
        decode_file(index)
    normalization = ", normalized to zero mean and unit variance" * encoder.normalizes
    return SampleSource(
        "audio",
        len(files),
        labelled.labels.values is not None,
        lambda indexes: list(map(read_recording, indexes)),
        preview_recording,
        (f"Recordings in mono at {encoder.sampling_rate} Hz{normalization}.", *labelled.notes),
        labelled.labels.problem,
        read_content=lambda index: files[index].read(),
        assumed_class_names=labelled.labels.assumed_class_names,
    )
