"""The engine's public API. Names and the order of arguments are DeepSparse's."""

import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx_ir as ir
from rich.progress import track

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.graph.inputs import (
    TensorSpec,
    generate_random_inputs,
    get_input_specs,
    get_output_specs,
    resolve_shapes,
)
from billhook.graph.loading import load_model
from billhook.runtime.context import Context, Scheduler, validate_count
from billhook.runtime.executor import Executor
from billhook.runtime.input_validation import (
    Inputs,
    InputShapes,
    declare_input_sizes,
    validate_feed,
)
from billhook.runtime.results import BenchmarkResults, StepTime

type ModelSource = str | Path | ir.Model


class Engine:
    """A model compiled for this CPU. Any thread may call it, and the caller owns the outputs."""

    def __init__(
        self,
        model: ModelSource,
        batch_size: int | None = None,
        num_cores: int | None = None,
        num_streams: int | None = None,
        scheduler: Scheduler | str | None = None,
        input_shapes: InputShapes | None = None,
    ) -> None:
        self._compile(model, batch_size, Context(num_cores, num_streams, scheduler), input_shapes)

    def _compile(
        self,
        model: ModelSource,
        batch_size: int | None,
        context: Context,
        input_shapes: InputShapes | None,
    ) -> None:
        validate_count("batch_size", batch_size)
        self.model_path = None if isinstance(model, ir.Model) else os.fspath(model)
        self.batch_size = batch_size
        self.num_cores, self.num_streams = context.num_cores, context.num_streams
        self.scheduler, self._context = context.scheduler, context
        self._model = declare_input_sizes(load_model_source(model), batch_size, input_shapes)
        self._inputs = get_input_specs(self._model)
        outputs = get_output_specs(self._model)
        self.input_names = [spec.name for spec in self._inputs]
        self.input_shapes = [spec.dims for spec in self._inputs]
        self.output_names = [spec.name for spec in outputs]
        self.output_shapes = [spec.dims for spec in outputs]
        self._executor = Executor(self._model, context)

    def __repr__(self) -> str:
        return (
            f"Engine({self.model_path!r}, batch_size={self.batch_size}, "
            f"num_cores={self.num_cores}, num_streams={self.num_streams})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model and the settings. Unpickling compiles again, for that machine."""
        model, weights = self._model.clone(), {}
        # Weights go beside the protobuf, which holds at most 2 GB.
        for name, value in model.graph.initializers.items():
            if value.const_value is not None and value.const_value.numpy().dtype.kind in "fiu":
                weights[name] = value.const_value.numpy()
                value.const_value = ir.tensor(weights[name].ravel()[:0], name=name)
        settings = {"batch_size": self.batch_size, "model_path": self.model_path}
        proto = ir.serde.serialize_model(model)
        return {"proto": proto, "weights": weights, "context": self._context, "settings": settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = ir.serde.deserialize_model(state["proto"])
        for name, array in state["weights"].items():
            value = model.graph.initializers[name]
            value.const_value, value.shape = ir.tensor(array, name=name), ir.Shape(array.shape)
        self._compile(model, None, state["context"], None)
        vars(self).update(state["settings"])

    def run(self, inp: Inputs, val_inp: bool = True) -> list[Array]:
        """Return the outputs in graph order. Inputs are validated whatever `val_inp` says."""
        return self._executor.run(validate_feed(self._inputs, inp))

    __call__ = run

    def mapped_run(self, inp: Inputs, val_inp: bool = True) -> dict[str, Array]:
        """Return the outputs by name."""
        return dict(zip(self.output_names, self.run(inp, val_inp), strict=True))

    def timed_run(self, inp: Inputs, val_inp: bool = False) -> tuple[list[Array], float]:
        """Return the outputs, and the seconds that the call took."""
        start = time.perf_counter()
        outputs = self.run(inp, val_inp)
        return outputs, time.perf_counter() - start

    def generate_random_inputs(self) -> list[Array]:
        """Return valid random inputs, with default sizes on dynamic axes."""
        return list(generate_random_inputs(self._model, resolve_shapes(self._model)).values())

    def benchmark(
        self,
        inp: Inputs,
        num_iterations: int = 20,
        num_warmup_iterations: int = 5,
        include_inputs: bool = False,
        include_outputs: bool = False,
        show_progress: bool = False,
    ) -> BenchmarkResults:
        """Time `num_iterations` calls on `inp`, after `num_warmup_iterations` untimed ones."""
        counts = (num_iterations, num_warmup_iterations)
        return self.benchmark_loader([inp], *counts, include_inputs, include_outputs, show_progress)

    def benchmark_loader(
        self,
        loader: Iterable[Inputs],
        num_iterations: int = 20,
        num_warmup_iterations: int = 5,
        include_inputs: bool = False,
        include_outputs: bool = False,
        show_progress: bool = False,
    ) -> BenchmarkResults:
        """Time a call for each batch of the loader, starting over if it has too few."""
        validate_count("num_iterations", num_iterations)
        results, batches = BenchmarkResults(), itertools.cycle(loader)
        rounds = range(-num_warmup_iterations, num_iterations)
        for index in track(rounds, "Benchmarking") if show_progress else rounds:
            if (batch := next(batches, None)) is None:
                raise UserError("loader must yield at least one batch, got none.")
            outputs, seconds = self.timed_run(batch)
            if index < 0:
                continue
            feed = validate_feed(self._inputs, batch)
            arrays = [feed[name] for name in self.input_names]
            results.batch_times.append(seconds)
            results.batch_sizes.append(_count_samples(self._inputs[0], arrays[0]) if arrays else 1)
            results.inputs.extend([arrays] * include_inputs)
            results.outputs.extend([outputs] * include_outputs)
        return results

    def profile(self, inp: Inputs, repeats: int = 10) -> tuple[StepTime, ...]:
        """Time each step as it runs in the whole program, after one run to warm up."""
        validate_count("repeats", repeats)
        return self._executor.profile(validate_feed(self._inputs, inp), repeats)

    def native_share(self, inp: Inputs) -> float:
        """Return the fraction of the time that is spent in generated kernels."""
        steps = self.profile(inp)
        total = sum(sum(step.seconds) for step in steps)
        return 1 - sum(sum(step.seconds) for step in steps if not step.native) / (total or 1)

    @property
    def fallback_reasons(self) -> dict[str, str]:
        """For each node that ONNX Runtime runs, why. Some reasons show only after a run."""
        return self._executor.get_fallback_reasons()


class MultiModelEngine(Engine):
    """An engine that shares a context's threads with other engines."""

    def __init__(
        self,
        model: ModelSource,
        batch_size: int | None,
        context: Context,
        input_shapes: InputShapes | None = None,
    ) -> None:
        self._compile(model, batch_size, context, input_shapes)


def compile_model(
    model: ModelSource,
    batch_size: int | None = None,
    num_cores: int | None = None,
    num_streams: int | None = None,
    scheduler: Scheduler | str | None = None,
    input_shapes: InputShapes | None = None,
) -> Engine:
    """Compile a file, an hf:// URI or a loaded model. None keeps what the model declares."""
    return Engine(model, batch_size, num_cores, num_streams, scheduler, input_shapes)


def benchmark_model(
    model: ModelSource,
    inp: Inputs,
    batch_size: int | None = None,
    num_cores: int | None = None,
    num_streams: int | None = None,
    num_iterations: int = 20,
    num_warmup_iterations: int = 5,
    include_inputs: bool = False,
    include_outputs: bool = False,
    show_progress: bool = False,
    scheduler: Scheduler | str | None = None,
    input_shapes: InputShapes | None = None,
) -> BenchmarkResults:
    """Compile `model` as `compile_model` does, and return its `Engine.benchmark`."""
    engine = Engine(model, batch_size, num_cores, num_streams, scheduler, input_shapes)
    return engine.benchmark(
        inp, num_iterations, num_warmup_iterations, include_inputs, include_outputs, show_progress
    )


def load_model_source(source: ModelSource) -> ir.Model:
    """Return `source` if it is a model, else load it."""
    return source if isinstance(source, ir.Model) else load_model(source)


def _count_samples(spec: TensorSpec, array: Array) -> int:
    return int(array.shape[spec.batch_axis or 0]) if getattr(array, "ndim", 0) else 1
