import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from billhook.inference_server.batching import BatchingPolicy, DynamicBatcher
from tests.inference_server.clients import host_model
from tests.jobs.polling import wait_until
from tests.models.builder import ModelBuilder


def submit_while_busy(requests, max_batch_size):
    """Queue the (payload, key) pairs behind a blocked batch. Return their futures and batches."""
    batches, release = [], threading.Event()

    def run_batch(payloads):
        batches.append(list(payloads))
        release.wait()
        return [100 // payload for payload in payloads]

    batcher = DynamicBatcher(run_batch, BatchingPolicy(max_batch_size, 0), 1, lambda size: None)
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        pool.submit(batcher.submit, 1, 1)
        wait_until(lambda: batches)
        futures = []
        for payload, key in requests:
            futures.append(pool.submit(batcher.submit, payload, 1, key))
            wait_until(lambda: len(batcher._queue) == len(futures))
        release.set()
    return futures, batches[1:]


def test_requests_with_equal_keys_merge_up_to_the_batch_size():
    futures, batches = submit_while_busy([(2, "a"), (4, "b"), (5, "a"), (10, "a"), (20, "a")], 3)
    assert batches == [[2, 5, 10], [4], [20]]
    assert [future.result() for future in futures] == [50, 25, 20, 10, 5]


def test_an_invalid_request_fails_alone():
    (first, invalid, last), _ = submit_while_busy([(2, None), (0, None), (4, None)], 8)
    assert (first.result(), last.result()) == (50, 25)
    assert isinstance(invalid.exception(), ZeroDivisionError)


def test_a_single_client_is_not_delayed():
    batcher = DynamicBatcher(list, BatchingPolicy(8, max_delay_ms=1e9), 1, lambda size: None)
    assert [batcher.submit(payload, 1) for payload in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(("axis", "expected_batches"), [(1, [2]), (0, [])])
def test_only_models_without_a_cross_batch_dependency_are_batched(axis, expected_batches):
    builder = ModelBuilder()
    x = builder.add_input("x", [2, 4], ["batch", 4])
    builder.add_output(builder.add_node("Softmax", x, axis=axis), ["batch", 4])
    batches = []
    model = host_model("softmax", builder.load(), batches.append)
    [output] = model.run_tensors({"x": np.zeros((2, 4), np.float32)})
    np.testing.assert_allclose(output.sum(axis), 1, rtol=1e-6)
    assert batches == expected_batches
