import pytest

from tests.deployment.compiled_models import compile_net
from tests.runtime.small_models import build_encoder


@pytest.fixture(scope="session")
def encoder_directory(tmp_path_factory):
    """The encoder, compiled for the default targets and up to 8 sequences of 64 tokens."""
    directory = tmp_path_factory.mktemp("encoder")
    ranges = {"ids": [(1, 8), (1, 64)]}
    compiled = compile_net(build_encoder(), directory, targets=(), shape_ranges=ranges)
    assert compiled.is_fully_native
    assert compiled.verified_shape_count > 1
    return directory
