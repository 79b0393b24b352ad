"""Tiny models, one for each kind of graph that exporters produce."""

from tests.models import convolutions, storage, structures
from tests.models.builder import ModelBuilder

_BUILDERS = {
    builder.__name__.removeprefix("build_"): builder
    for builder in (*convolutions.MODELS, *storage.MODELS, *structures.MODELS)
}
EDGE_CASE_MODELS = tuple(_BUILDERS)


def build_edge_case_model(name: str) -> ModelBuilder:
    """Return the builder of the model `name`, one of `EDGE_CASE_MODELS`."""
    net = ModelBuilder(name)
    _BUILDERS[name](net)
    return net
