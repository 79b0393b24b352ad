"""What a new sequence length costs the engine, in time and memory.

python -m benchmarks.dynamic_shapes [MODEL]

MODEL is a text encoder with dynamic axes, by default MiniLM.
"""

import sys
import time

import numpy as np
import psutil

from benchmarks.models import get_model_path
from billhook.graph.inputs import generate_random_inputs
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.runtime import compile_model

FIRST_LENGTH = 8
LENGTHS = np.random.default_rng(0).permutation(np.arange(9, 129, 2)).tolist()
FIXED_LENGTHS = (16, 128)
ROUND_COUNT = 30


def main() -> None:
    model = load_model(sys.argv[1] if sys.argv[1:] else get_model_path("minilm"))
    engine = compile_model(model)

    def generate_feed(length: int) -> dict[str, np.ndarray]:
        return generate_random_inputs(model, dict.fromkeys(engine.input_names, (1, length)))

    feeds = [generate_feed(length) for length in LENGTHS]
    print(f"First call: {engine.timed_run(generate_feed(FIRST_LENGTH))[1]:.2f} s")
    resident_bytes = psutil.Process().memory_info().rss
    seconds = np.sum([[engine.timed_run(feed)[1] for _ in range(2)] for feed in feeds], axis=0)
    added_bytes = psutil.Process().memory_info().rss - resident_bytes
    print(f"{len(feeds)} new lengths: {seconds[0] / seconds[1]:.2f} times their repeats")
    print(f"Added memory: {added_bytes / 1e6:.1f} MB")
    for length in FIXED_LENGTHS:
        feed = generate_feed(length)
        fixed = compile_model(model, input_shapes={name: x.shape for name, x in feed.items()})
        times = []
        for _ in range(ROUND_COUNT):
            times.append([min(x.timed_run(feed)[1] for _ in range(2)) for x in (engine, fixed)])
            time.sleep(0.001)
        dynamic_seconds, fixed_seconds = np.median(times, axis=0)
        print(f"{length} tokens: {dynamic_seconds / fixed_seconds:.2f} times a fixed-shape program")
    reference = open_session(model)
    for feed in feeds[::6]:
        expected = next(iter(reference.run(feed).values()))
        np.testing.assert_allclose(engine.run(feed)[0], expected, atol=1e-3)


if __name__ == "__main__":
    main()
