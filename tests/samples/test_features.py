import pytest

from billhook.errors import UserError
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import SampleSettings
from tests.models.builder import ModelBuilder
from tests.samples.models import build_vector_model, read_labels, stack_input

EXPECTED = [[1.5, -2, 0, 1000], [0.25, 1, 1, 4]]


def open_table(directory, content, builder=None, **settings):
    (directory / "a.csv").write_text(content)
    return open_dataset(
        directory, (builder or build_vector_model()).load(), SampleSettings(**settings)
    )


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("a,b,c,d,label\n1.5,-2,0,1e3,3\n.25,1,1,4,0\n", {}),
        ("Export\n;y;a;b;c;d\n0;3;1,5;-2;FALSE;1000\n1;0;0,250;1;TRUE;4\n", {}),
        ("1.5,-2,0,1000,3\n0.25,1,1,4,0\n", {"label_column": "Column 5"}),
        ("d,c,note,b,a,y\n1000,0,x,-2,1.5,3\n4,1,x,1,0.25,0\n", {"feature_columns": tuple("abcd")}),
    ],
)
def test_columns_fill_the_input(content, settings, tmp_path):
    dataset = open_table(tmp_path, content, **settings)
    assert stack_input(dataset, "x").tolist() == EXPECTED
    assert read_labels(dataset) == [3, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c,d,price\n1,2,3,4,5\n", "5 feature columns, but the model takes 4.*label column"),
        ("a,b,c,d\n1,2,N/A,4\n", "line 2: the column 'c' holds 'N/A'"),
        ("a,b,c,d\n1,,3,4\n", "line 2 has nothing in the column 'b'"),
        ("a;b;c;d\n1;2;3;1,234\n", "'1,234' could have a decimal comma or digit grouping"),
        ("a;b;c;d\n1,5;2;3;1.234\n", "both ',' and '.'"),
    ],
)
def test_ambiguous_tables_are_rejected(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_table(tmp_path, content)


def test_inputs_of_one_value_take_the_columns_of_their_names(tmp_path):
    builder = ModelBuilder()
    inputs = (builder.add_input(name, [1, 1], ["batch", 1]) for name in ("Age", "income"))
    builder.add_output(builder.add_node("Add", *inputs), ["batch", 1])
    dataset = open_table(tmp_path, "income,town,age\n5,Bonn,30\n", builder)
    assert (stack_input(dataset, "Age").item(), stack_input(dataset, "income").item()) == (30, 5)
