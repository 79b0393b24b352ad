import pytest

from tests.field_cases.builder import CaseBuilder


@pytest.fixture
def case(tmp_path):
    return CaseBuilder(tmp_path)
