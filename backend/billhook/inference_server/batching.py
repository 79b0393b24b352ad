"""Dynamic batching: merges concurrent requests into one call of the engine."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BatchingPolicy:
    """A batch has at most `max_batch_size` samples, and waits `max_delay_ms` at most for more."""

    max_batch_size: int = 32
    max_delay_ms: float = 2.0


@dataclass(eq=False)
class _QueuedRequest[Payload, Result]:
    payload: Payload
    sample_count: int
    key: Hashable
    arrival_time: float = field(default_factory=time.monotonic)
    future: Future[Result] = field(default_factory=Future)


class DynamicBatcher[Payload, Result]:
    """Calls `run_batch` on `worker_count` threads, with the payloads of concurrent requests.

    A batch waits only for as many requests as were in flight at the end of the previous one, so a
    single client is never delayed. `on_batch` receives each batch's sample count.
    """

    def __init__(
        self,
        run_batch: Callable[[Sequence[Payload]], Sequence[Result]],
        policy: BatchingPolicy,
        worker_count: int,
        on_batch: Callable[[int], None],
    ) -> None:
        self._run_batch, self._policy, self._on_batch = run_batch, policy, on_batch
        self._queue: list[_QueuedRequest[Payload, Result]] = []
        self._expected_count = 1
        self._condition = threading.Condition()
        for _ in range(worker_count):
            threading.Thread(target=self._run_worker, daemon=True).start()

    def submit(self, payload: Payload, sample_count: int, key: Hashable = None) -> Result:
        """Wait for the result of `payload`. Only requests with an equal `key` are merged."""
        request = _QueuedRequest[Payload, Result](payload, sample_count, key)
        with self._condition:
            self._queue.append(request)
            if len(self._queue) == 1 or self._is_batch_complete():
                self._condition.notify()
        return request.future.result()

    def _is_batch_complete(self) -> bool:
        return (
            len(self._queue) >= self._expected_count
            or sum(request.sample_count for request in self._queue) >= self._policy.max_batch_size
        )

    def _run_worker(self) -> None:
        while True:
            self._execute(self._take_batch())

    def _take_batch(self) -> list[_QueuedRequest[Payload, Result]]:
        with self._condition:
            while not self._queue or not self._is_batch_complete():
                timeout = None
                if self._queue:
                    deadline = self._queue[0].arrival_time + self._policy.max_delay_ms / 1000
                    if (timeout := deadline - time.monotonic()) <= 0:
                        break
                self._condition.wait(timeout)
            batch, sample_count = self._queue[:1], self._queue[0].sample_count
            for request in self._queue[1:]:
                fits = sample_count + request.sample_count <= self._policy.max_batch_size
                if fits and request.key == batch[0].key:
                    batch.append(request)
                    sample_count += request.sample_count
            self._queue = [request for request in self._queue if request not in batch]
            if self._queue:
                self._condition.notify()
            return batch

    def _execute(self, batch: list[_QueuedRequest[Payload, Result]]) -> None:
        try:
            results = self._run_batch([request.payload for request in batch])
        except Exception as error:  # noqa: BLE001 (the request's own thread raises it)
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:
                # One invalid request must neither fail the others nor leak its error to them.
                for request in batch:
                    self._execute([request])
            return
        self._on_batch(sum(request.sample_count for request in batch))
        with self._condition:
            self._expected_count = len(batch) + len(self._queue)
        for request, result in zip(batch, results, strict=True):
            request.future.set_result(result)
