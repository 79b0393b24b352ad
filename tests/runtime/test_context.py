"""Threads, streams, fork and interrupts."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.runtime import Context, MultiModelEngine, Scheduler, compile_model
from billhook.runtime import context as context_module
from tests.runtime.small_models import (
    build_convolutions,
    build_encoder,
    build_two_layers,
    draw_features,
    draw_images,
    draw_tokens,
)

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs fork and affinity.")

SCRIPT_PREFIX = """
import os, signal, sys, threading, time
import numpy as np
from billhook.runtime import compile_model
engine, feed = compile_model(sys.argv[1]), [np.ones((2, 9, 40), "float32")]
[expected] = engine.run(feed)
"""
FORK_SCRIPT = """
def run_forever():
    while True:
        engine.run(feed)
threading.Thread(target=run_forever, daemon=True).start()
for _ in range(10):
    time.sleep(0.002)
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(not np.array_equal(engine.run(feed)[0], expected)))
    if os.waitpid(pid, 0)[1]:
        os._exit(1)
os._exit(0)
"""
INTERRUPT_SCRIPT = """
is_armed, interrupt_count = False, 0
def raise_interrupt(*_):
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, raise_interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.000173)
while interrupt_count < 3000:
    try:
        is_armed = True
        while True:
            engine.run(feed)
    except KeyboardInterrupt:
        interrupt_count += 1
signal.setitimer(signal.ITIMER_REAL, 0)
results = []
thread = threading.Thread(target=lambda: results.extend(engine.run(feed)), daemon=True)
thread.start()
thread.join(20)
os._exit(int(not (results and np.array_equal(results[0], expected))))
"""


@pytest.fixture
def path(tmp_path):
    return build_two_layers().save(tmp_path)


@pytest.mark.parametrize("thread_count", [3, 8, 64])
def test_any_thread_count_gives_the_reference_outputs(thread_count, monkeypatch):
    monkeypatch.setattr(context_module, "count_available_cores", lambda: thread_count)
    context = Context(num_streams=1)
    assert context.cores_per_stream == thread_count
    for net, feeds in (
        (build_encoder(), [draw_tokens(5, 90), draw_tokens(2, 7)]),
        (build_convolutions(), [draw_images(1, 120, 97), draw_images(1, 120, 97)]),
    ):
        engine = MultiModelEngine(net.load(), None, context)
        reference = open_session(net.load(), options=make_unoptimized_options(1))
        for feed in feeds:
            for actual, expected in zip(
                engine.run(feed), reference.run(feed).values(), strict=True
            ):
                np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scheduler", [*Scheduler, "shared"])
def test_many_threads_call_at_once(path, scheduler):
    if scheduler == "shared":
        context = Context(num_streams=2)
        engines = [MultiModelEngine(path, None, context) for _ in range(2)]
    else:
        engines = [compile_model(path, num_streams=2, scheduler=scheduler)] * 2
    if scheduler != Scheduler.elastic:
        assert engines[0].num_streams == (1 if scheduler == Scheduler.single_stream else 2)
    inputs = [draw_features(2, 20 + 30 * (index % 5)) for index in range(200)]
    expected = [compile_model(path).run([x])[0] for x in inputs[:5]]
    with ThreadPoolExecutor(6) as pool:
        outputs = pool.map(lambda index: engines[index % 2].run([inputs[index]])[0], range(200))
    for index, output in enumerate(outputs):
        np.testing.assert_allclose(output, expected[index % 5], atol=1e-6)


def test_threads_end_with_their_engine(path):
    before = set(threading.enumerate())
    engine = compile_model(path)
    engine.run([draw_features()])
    started = set(threading.enumerate()) - before
    assert len(started) == engine.num_cores - 1
    del engine
    gc.collect()
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


@requires_linux
@pytest.mark.parametrize("script", [FORK_SCRIPT, INTERRUPT_SCRIPT], ids=["fork", "interrupt"])
def test_an_engine_still_runs_after(script, path):
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT_PREFIX + script, path]
    subprocess.run(command, check=True, timeout=60)


@requires_linux
def test_pinning_binds_the_workers_and_restores_the_caller(path):
    allowed_cpus, before = os.sched_getaffinity(0), set(threading.enumerate())
    engine = MultiModelEngine(path, None, Context(num_streams=1, pin_threads=True))
    engine.benchmark([draw_features()], 50)
    assert os.sched_getaffinity(0) == allowed_cpus
    workers = set(threading.enumerate()) - before
    masks = {frozenset(os.sched_getaffinity(worker.native_id)) for worker in workers}
    assert len(masks) == engine.num_cores - 1
    assert all(len(mask) == 1 for mask in masks)


def test_the_elastic_scheduler_keeps_a_stream_on_each_numa_node(monkeypatch):
    nodes = [[0, 1, 2], [8, 9, 10]]
    monkeypatch.setattr(context_module, "list_cores_by_numa_node", lambda: nodes)
    monkeypatch.setattr(context_module, "count_available_cores", lambda: 6)
    context = Context(scheduler="elastic")
    assert (context.num_streams, context.cores_per_stream) == (2, 3)
    assert context._affinities == [[node] * 3 for node in nodes]


@requires_linux
def test_affinity_limits_the_cores():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from billhook.runtime import Context; print(Context(8).num_cores)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"
