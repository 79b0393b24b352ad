"""Runs a segment in ONNX Runtime."""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from billhook.compiler.errors import NotATensorError
from billhook.compiler.partition import Segment
from billhook.compiler.step_metadata import StepMetadata
from billhook.graph.editing import extract_model
from billhook.graph.inputs import Feed
from billhook.runtime.context import Context
from billhook.runtime.step_profile import StepDurations

if TYPE_CHECKING:
    from billhook.graph.ort_session import Session


class FallbackRunner:
    """`reasons` says, by node name, why the nodes of `segment` are not native."""

    def __init__(
        self, model: ir.Model, segment: Segment, reasons: Mapping[str, str], context: Context
    ) -> None:
        self._model, self._segment, self._context = model, segment, context
        # By process id: the child of a fork has none of the session's threads.
        self._sessions: dict[int, Session] = {}
        nodes = segment.nodes
        distinct = dict.fromkeys(reasons[str(node.name)] for node in nodes if node.name in reasons)
        self._metadata = StepMetadata(nodes, "ONNX Runtime", reason=" ".join(distinct))

    def prepare(self, feed: Feed) -> Session:
        """Return the session. The types of intermediate tensors are known only from `feed`."""
        if (session := self._sessions.get(os.getpid())) is None:
            from billhook.graph.ort_session import open_session  # Native models never load it.

            graph_inputs = {value.name for value in self._model.graph.inputs}
            intermediates = [name for name in self._segment.inputs if name not in graph_inputs]
            if not all(isinstance(feed[name], np.ndarray) for name in intermediates):
                raise NotATensorError
            dtypes = {name: feed[name].dtype for name in intermediates}
            submodel = extract_model(self._model, intermediates, self._segment.outputs, dtypes)
            session = open_session(submodel, self._context.cores_per_stream, fixed_noise=False)
            self._sessions[os.getpid()] = session
        return session

    def run(self, feed: Feed, durations: StepDurations | None) -> Feed:
        """Return the segment's outputs. It holds a stream, as it uses that stream's cores."""
        session = self.prepare(feed)

        def run_session(_: object) -> Feed:
            start = time.perf_counter()
            outputs = session.run(feed)
            if durations is not None:
                durations.append((self._metadata, time.perf_counter() - start))
            return outputs

        return self._context.run_on_stream(run_session)
