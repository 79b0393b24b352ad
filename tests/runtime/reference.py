"""The one comparison of the engine with ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.kernels.target import get_host_target
from billhook.runtime import Context, MultiModelEngine

HOST = get_host_target()


def _remove_features(*prefixes):
    return replace(HOST, features=frozenset(f for f in HOST.features if not f.startswith(prefixes)))


# Each vector width, with and without VNNI, that this CPU can run.
_TARGETS = [
    HOST,
    _remove_features("avx512vnni", "avxvnni"),
    _remove_features("avx512", "avx10"),
    _remove_features("avx512", "avx10", "avxvnni"),
    _remove_features("avx", "fma", "f16c", "vaes", "vpclmul", "sha512", "sm3", "sm4"),
]
TARGETS = {
    f"{target.lane_count} lanes{', VNNI' * target.has_vnni}": target for target in _TARGETS[::-1]
}
parametrize_targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def compile_for_target(model, target=HOST):
    return MultiModelEngine(model, None, Context(num_streams=1, target=target))


def assert_matches_reference(model, feed, target=HOST, native=True, tolerance=1e-5):
    """Returns the engine. `tolerance` is relative to each output's largest value."""
    engine = compile_for_target(model, target)
    expected = open_session(model, options=make_unoptimized_options(1)).run(feed)
    for name, actual in engine.mapped_run(feed).items():
        reference = expected[name]
        assert (actual.shape, actual.dtype) == (reference.shape, reference.dtype)
        if reference.dtype.kind == "f":
            scale = max(1, np.abs(reference[np.isfinite(reference)]).max(initial=0))
            np.testing.assert_allclose(actual, reference, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, reference)
    if native:
        assert [step.reason for step in engine.profile(feed, 1) if not step.native] == []
    return engine


def get_kernel_names(engine, feed):
    return [step.kernel for step in engine.profile(feed, 1) if step.kernel != "copy"]
