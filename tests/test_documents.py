import json

import pytest

from billhook import documents
from billhook.errors import UserError
from billhook.planning.goal import Goal
from billhook.schemas.benchmark import BenchmarkSettings


def test_a_file_has_a_format_version_and_one_without_it_is_version_1(tmp_path):
    path, goal = tmp_path / "goal.json", Goal("speedup", 2)
    documents.write(goal, path)
    assert json.loads(path.read_text())["format_version"] == documents.FORMAT_VERSION
    assert documents.read(Goal, path) == goal
    path.write_text(json.dumps(documents.dump(goal)))
    assert documents.read(Goal, path) == goal


@pytest.mark.parametrize(("version", "cause"), [(99, "newer release"), ("1", "positive integer")])
def test_an_unknown_format_version_is_reported_before_unknown_keys(version, cause):
    with pytest.raises(UserError, match=cause):
        documents.load(Goal, {"format_version": version, "new_key": 1})


def test_a_fraction_is_not_truncated_to_an_integer():
    assert documents.load(BenchmarkSettings, {"batch_sizes": [2.0]}).batch_sizes == (2,)
    with pytest.raises(UserError, match=r"batch_sizes\.0: Not a valid integer"):
        documents.load(BenchmarkSettings, {"batch_sizes": [1.5]})
