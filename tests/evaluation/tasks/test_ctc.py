import json

import numpy as np
import pytest
import soundfile

from billhook.errors import UserError
from billhook.evaluation.codec import open_codec
from billhook.evaluation.tasks.ctc import score_character_accuracy
from tests.evaluation.scoring import ScoredModel

ALPHABET = ("<pad>", "|", *"ABCDEFGHIJ")
TRANSCRIPTS = ("abba", "bad cab", "a fig", "jade", "big hedge", "cage", "dice", "if")


def build_quantizer(case, levels):
    """A frame's symbol is the one whose index is nearest to 11 times its level."""
    distances = case.add_node("Sub", levels, case.add_constant(np.arange(12) / 11))
    logits = case.add_node("Mul", case.add_node("Abs", distances), case.add_constant(-60))
    case.name_output(logits, "logits", ["batch", "frames", 12])


def convert_to_levels(text):
    """Each symbol lasts two frames, and is followed by eight blanks."""
    indexes = [ALPHABET.index(x) for x in text.upper().replace(" ", "|")]
    return np.ravel([[index] * 2 + [0] * 8 for index in indexes]) / 11


def score_speech(case, suffix=".wav", **settings):
    waveform = case.declare_input("input_values", ["batch", "time"])
    build_quantizer(case, case.add_node("Unsqueeze", waveform, case.add_ints(2)))
    for name, content in {
        "config.json": {"architectures": ["Wav2Vec2ForCTC"]},
        "vocab.json": {symbol: index for index, symbol in enumerate(ALPHABET)},
        "preprocessor_config.json": {"sampling_rate": 8000, "do_normalize": False},
    }.items():
        (case.directory / name).write_text(json.dumps(content))
    (directory := case.directory / "set").mkdir()
    for index, text in enumerate(TRANSCRIPTS):
        stereo = np.column_stack([0.999 * convert_to_levels(text)] * 2)
        soundfile.write(directory / f"s-{index}{suffix}", stereo, 8000)
    (directory / "s.trans.txt").write_text(
        "".join(f"s-{i} {x}\n" for i, x in enumerate(TRANSCRIPTS))
    )
    return ScoredModel(case, directory, **settings)


@pytest.mark.parametrize(("suffix", "use_labels"), [(".wav", True), (".flac", False)])
def test_a_recognizer_that_emits_only_blanks_loses_everything(case, suffix, use_labels):
    scored = score_speech(case, suffix, use_labels=use_labels)
    scored.assert_consistent()
    quality, changes = scored.compare_with_changes(lambda logits: logits + 99 * np.eye(12)[0])
    assert (scored.task.name, quality.measure, quality.labelled) == (
        "ctc",
        "character_accuracy",
        use_labels,
    )
    assert (quality.original.value, quality.changed.value) == (100, 0)  # 80% of the frames agree.
    assert changes.samples[0].original.text.lower() in TRANSCRIPTS


def test_waveforms_and_files_are_transcribed(case):
    scored = score_speech(case)
    inputs = [convert_to_levels("big bee"), (case.directory / "set" / "s-0.wav").read_bytes()]
    answers = open_codec(scored.model, directories=[case.directory]).predict(scored.run, inputs)
    assert [answer.text for answer in answers] == ["BIG BEE", "ABBA"]


def test_recordings_are_resampled_and_corrupt_ones_are_named(case):
    scored = score_speech(case, sampling_rate=16_000, use_labels=False)
    assert scored.dataset.source.read([0])[0].inputs["input_values"].shape == (1, 80)
    (case.directory / "set" / "s-3.wav").write_bytes(b"RIFF")
    with pytest.raises(UserError, match=r"Cannot read the recording s-3\.wav"):
        ScoredModel(case, case.directory / "set")


def test_text_lines_keep_their_aspect_ratio_and_need_the_alphabet(case):
    image = case.declare_input("x", ["batch", 1, 4, "width"])
    columns = case.add_node("ReduceMean", image, axes=[2], keepdims=0)
    build_quantizer(case, case.add_node("Transpose", columns, perm=[0, 2, 1]))
    for index, text in enumerate(TRANSCRIPTS):
        case.write_image(f"set/{index}.png", np.tile(255 * convert_to_levels(text), (4, 1)))
    rows = (f"{index}.png,{text}\n" for index, text in enumerate(TRANSCRIPTS))
    (case.directory / "set" / "lines.csv").write_text("file,text\n" + "".join(rows))
    settings = {"preset": "unit", "resize": (4,), "resize_mode": "fixed_height"}
    with pytest.raises(UserError, match="Give the model's alphabet"):
        ScoredModel(case, case.directory / "set", **settings)
    # The grey padding is read as the symbol E, which this alphabet leaves out.
    alphabet = tuple("<unk>" if symbol == "E" else symbol for symbol in ALPHABET[1:])
    scored = ScoredModel(case, case.directory / "set", class_names=alphabet, **settings)
    text = "".join(TRANSCRIPTS)
    assert scored.baseline.score.value == pytest.approx(100 * (1 - text.count("e") / len(text)))


def test_the_error_rate_is_total_edits_over_total_length():
    score = score_character_accuracy([("sitting", "kitten"), ("abcd", "abcd")])
    assert score.compute_value() == pytest.approx(1 - 3 / 10)
