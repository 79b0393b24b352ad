"""Progress reporting from long computations to a terminal or a job."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Passes a step's name and the completed fraction of the whole computation to `report`.

    This instance covers the range from `start` to `end` of that computation.
    """

    report: Callable[[str, float], None] = lambda step, fraction: None
    start: float = 0.0
    end: float = 1.0

    def __call__(self, step: str, fraction: float = 0.0) -> None:
        self.report(step, self._scale_fraction(fraction))

    def subrange(self, start: float, end: float) -> Progress:
        """Return the progress of a stage that covers the fractions `start` to `end` of this one."""
        return Progress(self.report, self._scale_fraction(start), self._scale_fraction(end))

    def track[T](self, step: str, items: Sequence[T]) -> Iterator[T]:
        """Yield `items`, and report each as an equal fraction of `step`."""
        for index, item in enumerate(items):
            self(step, index / len(items))
            yield item
        self(step, 1.0)

    def _scale_fraction(self, fraction: float) -> float:
        return self.start + fraction * (self.end - self.start)


SILENT = Progress()
