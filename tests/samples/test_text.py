import io
import json

import numpy as np
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from openpyxl import Workbook
from PIL import Image
from tokenizers import Tokenizer

from billhook.errors import UserError
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import SampleSettings
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    read_labels,
    stack_input,
    write_tokenizer,
)


def open_samples(directory, name, content, builder=None, **settings):
    (write_tokenizer(directory) / name).write_bytes(
        content if type(content) is bytes else content.encode()
    )
    return open_dataset(
        directory, (builder or build_sentiment_model()).load(), SampleSettings(**settings)
    )


def get_texts(dataset):
    return [dataset.source.preview(index).text for index in range(len(dataset))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"good , café",1\n"""bad film",0\n'),
        ("a.tsv", 'sentence\tlabel\ngood , café\t1\n"bad film\t0\n'),
        ("a.tsv", 'sentence\tlabel\ngood , café\t1\n"""bad film"\t0\n'),
        (
            "a.CSV",
            '\ufeffsep=;\r\nMine;\r\n\r\n Label ;TEXT;\r\n1,0;good , café;\r\n;\r\n0;"""bad film"',
        ),
        (
            "a.csv",
            ',opinion,text,label\r0,x, "good , café",Positive\r1,y,"""bad film", negative \r',
        ),
        (
            "a.jsonl",
            '{"Text": "good , café", "label": true}\n\n{"label": false, "text": "\\"bad film"}',
        ),
    ],
)
def test_tables_as_people_save_them(name, content, tmp_path):
    dataset = open_samples(tmp_path, name, content)
    assert get_texts(dataset) == ["good , café", '"bad film']
    assert stack_input(dataset, "input_ids").tolist() == [[2, 4, 7, 9, 3], [2, 8, 5, 6, 3]]
    assert read_labels(dataset) == [1, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "good,1\nbad,0\n", "Add a header"),
        ("a.csv", "text,label\ngood,film,1\n", "line 2 has 3 cells"),
        ("a.csv", 'text,label\ngood,1\n"bad,0\n', "line 3: a quoted cell"),
        ("a.csv", "text,label\ngood,1\nbad,\n", "line 3 has nothing in the column 'label'"),
        ("a.csv", "text,label\ngood,1\nbad,0\nTotal,N/A\n", "one is 'N/A'"),
        ("a.csv", "text,text,label\ngood,bad,1\n", "two columns named 'text'"),
        ("a.csv", "text\ncafé".encode("cp1252"), "Save it as UTF-8"),
        ("a.jsonl", '{"text": "good"}\n["bad"]', "line 2 is not one JSON object"),
        ("a.jsonl", "[" * 100_000, "line 1 is not one JSON object"),
        ("a.xlsx", "", "not a valid Excel workbook"),
        ("a.docx", "", "Found no samples, only a.docx"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_their_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_samples(tmp_path, name, content)


def test_pairs_and_chosen_columns(tmp_path):
    content = "premise,hypothesis,My Words,verdict\ngood,bad,film,1\n"
    assert stack_input(open_samples(tmp_path, "a.csv", content), "input_ids").tolist() == [
        [2, 4, 3, 5, 3]
    ]
    chosen = open_samples(
        tmp_path, "a.csv", content, text_columns=("my words",), label_column="Verdict"
    )
    assert (get_texts(chosen), read_labels(chosen)) == (["film"], [1])


def test_one_column_may_hold_commas(tmp_path):
    dataset = open_samples(tmp_path, "a.csv", "text\ngood , film\nbad\n")
    assert (get_texts(dataset), dataset.labelled) == (["good , film", "bad"], False)


def test_a_fixed_length_is_padded_to_and_trimmed_at(tmp_path):
    dataset = open_samples(
        tmp_path, "a.csv", "text\ngood\nbad bad bad bad\n", build_sentiment_model(length=4)
    )
    assert stack_input(dataset, "input_ids").tolist() == [[2, 4, 3, 0], [2, 5, 5, 3]]
    assert {batch.inputs["input_ids"].shape for batch in dataset.batches(1)} == {(1, 4)}


def test_text_needs_a_tokenizer_and_a_model_for_text(tmp_path):
    with pytest.raises(UserError, match="cannot fill the input 'image'"):
        open_samples(tmp_path, "a.csv", "text\ngood\n", build_colour_model())
    with pytest.raises(UserError, match="needs the model's tokenizer"):
        open_dataset(tmp_path / "a.csv", build_sentiment_model().load())


def test_the_first_row_of_full_width_is_the_header(tmp_path):
    content = "My export\nremark,act\nhow are you,question\ngood film,comment\n"
    with pytest.raises(UserError, match="columns are: 'remark', 'act'"):
        open_samples(tmp_path, "a.csv", content)
    dataset = open_samples(tmp_path, "a.csv", content.replace("remark", "utterance"))
    assert get_texts(dataset) == ["how are you", "good film"]


def test_two_text_columns_are_a_pair_or_an_error_that_names_both(tmp_path):
    assert get_texts(open_samples(tmp_path, "a.csv", "query,document\ngood,bad\n")) == [
        "good | bad"
    ]
    with pytest.raises(UserError, match="both 'review' and 'comment'"):
        open_samples(tmp_path, "a.csv", "review,comment\ngood,bad\n")


def test_a_list_is_words_and_an_object_is_an_error(tmp_path):
    assert get_texts(open_samples(tmp_path, "a.jsonl", '{"text": ["good", "film"]}')) == [
        "good film"
    ]
    for value in ('{"en": "good"}', '[{"role": "user"}]'):
        with pytest.raises(UserError, match="line 1: the column 'text' holds"):
            open_samples(tmp_path, "a.jsonl", f'{{"text": {value}}}')


def test_the_models_inputs_decide_between_a_table_and_an_image(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "plot.png")
    assert get_texts(open_samples(tmp_path, "reviews.csv", "text\ngood\n")) == ["good"]


def encode_table(suffix, texts, labels):
    buffer = io.BytesIO()
    if suffix == ".parquet":
        columns = {
            "text": Array(texts, DataType.string()),
            "label": Array(labels, DataType.int64()),
        }
        write_parquet(Table.from_pydict(columns), buffer)
    elif suffix == ".xlsx":
        workbook = Workbook()
        for row in [["Reviews"], [], ["text", "label"], *zip(texts, labels, strict=True)]:
            workbook.active.append(row)
        workbook.save(buffer)
    elif suffix == ".json":
        return json.dumps(
            [{"text": x, "label": y} for x, y in zip(texts, labels, strict=True)], indent=1
        )
    else:
        return "\r\n\r\n".join(texts)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".txt", ".json", ".parquet", ".xlsx"])
def test_other_table_formats(suffix, tmp_path):
    texts = ["good , café", '"bad film']
    dataset = open_samples(tmp_path, f"a{suffix}", encode_table(suffix, texts, [1, 0]))
    assert get_texts(dataset) == texts
    assert (read_labels(dataset) if dataset.labelled else None) == (
        None if suffix == ".txt" else [1, 0]
    )


def test_the_tokenizers_sides_strategy_and_pad_type_are_kept(tmp_path):
    path = str(write_tokenizer(tmp_path) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.enable_truncation(7, strategy="only_second", direction="left")
    tokenizer.enable_padding(direction="left", pad_type_id=1)
    tokenizer.save(path)
    builder = build_sentiment_model()
    builder.add_input("token_type_ids", [1, 4], ["batch", "sequence"], np.int64)
    (tmp_path / "a.csv").write_text("premise,hypothesis\ngood good good,bad film\ngood,bad\n")
    dataset = open_dataset(tmp_path, builder.load())
    assert stack_input(dataset, "input_ids").tolist() == [
        [2, 4, 4, 4, 3, 6, 3],
        [0, 0, 2, 4, 3, 5, 3],
    ]
    assert stack_input(dataset, "token_type_ids")[1].tolist() == [1, 1, 0, 0, 0, 1, 1]
    assert next(dataset.batches(1)).inputs["input_ids"].tolist() == [[2, 4, 3, 5, 3]]
