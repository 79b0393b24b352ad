"""Run a model on a named engine, reproducibly, with inputs and outputs by name."""

from typing import Any

import onnx_ir as ir

from billhook.errors import UserError
from billhook.evaluation.runners import open_runner
from billhook.graph.conversions.pipeline import convert_model
from billhook.graph.inputs import Feed, get_input_specs
from billhook.graph.random_noise import fix_random_noise, seed_random_operators

Tensors = dict[str, Any]
"""One run's outputs by name."""


class EngineRunner:
    """Runs `model`, loaded without conversions, as `engine` would run its file."""

    def __init__(self, model: ir.Model, engine: str) -> None:
        self._output_names = [str(value.name) for value in model.graph.outputs]
        self._dtypes = {spec.name: spec.dtype for spec in get_input_specs(model)}
        model = fix_random_noise(seed_random_operators(model))
        if engine == "billhook":
            convert_model(model)
        self._run = open_runner(model, engine)

    def __call__(self, feed: Feed) -> Tensors:
        if feed.keys() != self._dtypes.keys():
            raise UserError(
                f"The model's inputs are {', '.join(self._dtypes)}, not {', '.join(feed)}."
            )
        # A float16 copy of a model accepts the same samples as the original.
        typed_feed = {
            name: feed[name] if dtype is None else feed[name].astype(dtype, copy=False)
            for name, dtype in self._dtypes.items()
        }
        return dict(zip(self._output_names, self._run(typed_feed), strict=True))
