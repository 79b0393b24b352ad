"""Times runners in interleaved rounds, and detects interference from other processes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import psutil

# Long enough for ONNX Runtime's idle threads, which spin for about 39 ms, to go to sleep.
SPIN_SECONDS = 0.045
_MIN_CLEAN_ROUNDS = 3
_MIN_RUNS = 3
_RUNS_PER_TURN = 10
_TURN_SECONDS = (0.02, 0.15)
# The operating system counts CPU time in ticks of 10 ms, so a shorter window is mostly noise.
_MIN_WINDOW_SECONDS = 0.1
_MAX_FOREIGN_CORES = 0.4
_MAX_RATIO_SPREAD = 0.15


class LoadMonitor:
    """Measures the CPU time that other processes use from its construction on."""

    def __init__(self, core_count: int) -> None:
        self._spare_cores = max((psutil.cpu_count() or core_count) - core_count, 0)
        self._start, self._start_load = time.perf_counter(), _read_foreign_cpu_seconds()

    def is_contended(self) -> bool:
        """Whether other processes have left fewer than `core_count` cores free."""
        seconds = max(time.perf_counter() - self._start, _MIN_WINDOW_SECONDS)
        foreign_cores = (_read_foreign_cpu_seconds() - self._start_load) / seconds
        return foreign_cores > self._spare_cores + _MAX_FOREIGN_CORES


@dataclass(frozen=True)
class TimedCase:
    """A call to time. `spins` says that its threads keep their cores busy after it returns."""

    run: Callable[[], object]
    spins: bool


@dataclass(frozen=True)
class InterleavedTimes:
    """The median latency of each case, and half its range over the rounds that count.

    With a `problem`, `ms` is each case's fastest call, which interference affects least.
    """

    ms: tuple[float, ...]
    spread_ms: tuple[float, ...]
    problem: str | None  # Why no speed-up may be derived from these latencies.
    disagreeing: frozenset[int] = frozenset()  # Further cases whose ratios to the first disagree.

    def find_problem(self, index: int) -> str | None:
        """Return why the case `index` has no reliable ratio to the first case, if it has none."""
        return self.problem or ("its timing rounds disagree" if index in self.disagreeing else None)


def time_interleaved(
    cases: Sequence[TimedCase],
    core_count: int,
    retry_seconds: float,
    compared_count: int = 2,
    idle_retry_seconds: float = 0.0,
) -> InterleavedTimes:
    """Time `cases` in rounds until three without contention agree, or `retry_seconds` more pass.

    Rounds agree if the latency ratios of the first `compared_count` cases do. A ratio within a
    round is not affected by a drift in the machine's speed. While most rounds have no contention,
    the retries last at least `idle_retry_seconds`, as the noise is then likely to be transient.
    """
    turn_seconds = [_choose_turn_seconds(case) for case in cases]
    rounds: list[list[float]] = []
    clean_rounds: list[list[float]] = []
    min_ms, retry_start, timeout = np.full(len(cases), np.inf), np.inf, retry_seconds
    while time.perf_counter() < retry_start + timeout:
        monitor = LoadMonitor(core_count)
        rounds.append([])
        for index, case in enumerate(cases):
            must_wait = cases[index - 1].spins and core_count > 1
            run_for(case.run, SPIN_SECONDS if must_wait else 0, 1)
            ms = 1000 * np.array(run_for(case.run, turn_seconds[index]))
            rounds[-1].append(float(np.median(ms)))
            min_ms[index] = min(min_ms[index], ms.min())
        if not monitor.is_contended():
            clean_rounds.append(rounds[-1])
        if (agreeing := _select_agreeing_rounds(clean_rounds, compared_count)) is not None:
            medians = np.median(agreeing / agreeing[:, :1], axis=0) * np.median(agreeing[:, 0])
            disagreeing = frozenset(
                index
                for index in range(compared_count, len(cases))
                if np.median(_measure_deviations(agreeing)[:, index]) > _MAX_RATIO_SPREAD / 2
            )
            return replace(_summarize_rounds(medians, agreeing, None), disagreeing=disagreeing)
        if len(rounds) == _MIN_CLEAN_ROUNDS:
            retry_start = time.perf_counter()
        is_idle = 2 * len(clean_rounds) > len(rounds)
        timeout = max(retry_seconds, idle_retry_seconds if is_idle else 0)
    if 2 * len(clean_rounds) < len(rounds) or len(clean_rounds) < _MIN_CLEAN_ROUNDS:
        busy_count = len(rounds) - len(clean_rounds)
        problem = f"other processes used the CPU in {busy_count} of {len(rounds)} timing rounds"
    else:
        problem = f"{len(rounds)} timing rounds disagree by more than {_MAX_RATIO_SPREAD:.0%}"
    return _summarize_rounds(min_ms, np.array(rounds), problem)


def run_for(run: Callable[[], object], seconds: float, min_runs: int = _MIN_RUNS) -> list[float]:
    """Call `run` for `seconds` and at least `min_runs` times. Return each duration in seconds."""
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < min_runs:
        run()
        durations.append(time.perf_counter() - start)
    return durations


def _select_agreeing_rounds(rounds: list[list[float]], compared_count: int) -> np.ndarray | None:
    """Return the rounds near the median ratios, if they are at least three and a majority."""
    if len(rounds) < _MIN_CLEAN_ROUNDS:
        return None
    ms = np.array(rounds)
    agrees = (_measure_deviations(ms)[:, :compared_count] <= _MAX_RATIO_SPREAD / 2).all(axis=1)
    return ms[agrees] if agrees.sum() >= max(_MIN_CLEAN_ROUNDS, len(rounds) / 2) else None


def _measure_deviations(ms: np.ndarray) -> np.ndarray:
    """Return how far each log ratio to the first case is from its median, as [round, case]."""
    ratios = np.log(ms / ms[:, :1])
    return np.asarray(np.abs(ratios - np.median(ratios, axis=0)))


def _summarize_rounds(ms: np.ndarray, rounds: np.ndarray, problem: str | None) -> InterleavedTimes:
    return InterleavedTimes(tuple(ms.tolist()), tuple((np.ptp(rounds, 0) / 2).tolist()), problem)


def _choose_turn_seconds(case: TimedCase) -> float:
    return float(np.clip(_RUNS_PER_TURN * run_for(case.run, 0, 2)[1], *_TURN_SECONDS))


def _read_foreign_cpu_seconds() -> float:
    times = psutil.cpu_times()._asdict()
    # Linux counts a guest's time in `user` as well.
    busy = (
        seconds
        for name, seconds in times.items()
        if name not in ("idle", "iowait", "guest", "guest_nice")
    )
    return float(sum(busy)) - time.process_time()
