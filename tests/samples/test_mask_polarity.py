import numpy as np
import pytest

from billhook.errors import UserError
from billhook.graph.ort_session import make_reference_runner
from billhook.samples.loading import open_dataset
from tests.models.builder import ModelBuilder
from tests.samples.models import WORDS, write_tokenizer

NAMES = ["padding_mask", "key_padding_mask", "attention_mask"]


def build_word_counter(mask_name, token_value):
    """Counts each word where the mask has `token_value`, or everywhere if that is None."""
    builder = ModelBuilder()
    ids = builder.add_input("input_ids", [1, 4], ["batch", "sequence"], np.int64)
    mask = builder.add_input(mask_name, [1, 4], ["batch", "sequence"], bool)
    counts = builder.add_node("Gather", builder.add_constant(np.eye(len(WORDS))), ids)
    if token_value is not None:
        weights = builder.add_node(
            "Cast", mask if token_value else builder.add_node("Not", mask), to=1
        )
        counts = builder.add_node(
            "Mul", counts, builder.add_node("Unsqueeze", weights, builder.add_ints(2))
        )
    total = builder.add_node("ReduceSum", counts, builder.add_ints(1), keepdims=0, out="logits")
    builder.add_output(total, ["batch", len(WORDS)])
    return builder.load()


def assert_counts_real_tokens(model, dataset, lengths):
    [batch] = dataset.batches(8)
    assert batch.mask.sum(axis=1).tolist() == lengths
    assert make_reference_runner(model)(batch.inputs)[0].sum(axis=1).tolist() == lengths


@pytest.mark.parametrize("token_value", [0, 1])
@pytest.mark.parametrize("name", NAMES)
def test_text_gets_the_polarity_that_the_model_uses(name, token_value, tmp_path):
    (write_tokenizer(tmp_path) / "a.csv").write_text("text\ngood\nbad film good\n")
    model = build_word_counter(name, token_value)
    assert_counts_real_tokens(model, open_dataset(tmp_path, model), [3, 5])


@pytest.mark.parametrize("token_value", [0, 1])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_padding_of_arrays_is_found_on_either_side(name, token_value, direction, tmp_path):
    is_token = (np.arange(6) < np.array([[2], [5]]))[:, ::direction]
    np.savez(tmp_path / "a.npz", input_ids=4 * is_token, **{name: is_token == token_value})
    model = build_word_counter(name, token_value)
    assert_counts_real_tokens(model, open_dataset(tmp_path, model), [2, 5])


def test_padding_that_the_model_does_not_ignore_is_never_added(tmp_path):
    (write_tokenizer(tmp_path) / "a.csv").write_text("text\ngood\nbad film good\n")
    dataset = open_dataset(tmp_path, build_word_counter("attention_mask", None))
    assert [batch.inputs["input_ids"].shape for batch in dataset.batches(8)] == [(1, 3), (1, 5)]
    with pytest.raises(UserError, match="1 for tokens or 1 for padding"):
        open_dataset(tmp_path, build_word_counter("padding_mask", None))
