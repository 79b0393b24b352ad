"""The learning rate range test (Smith, 2017), which proposes a recipe's rates for PyTorch."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from billhook.errors import UserError
from billhook.recipes.schedule import round_to_precision

PROBE_BATCH_COUNT = 2
DIVERGENCE_MARGIN = 0.5
DIVERGENCE_STEP_COUNT = 3
"""The loss has diverged once it exceeds its minimum by DIVERGENCE_MARGIN times its initial value
in this many consecutive steps."""


@dataclass(frozen=True)
class RangeTestResult:
    """The probe loss after a step at each rate, and the proposed rates of a recipe."""

    learning_rates: tuple[float, ...]
    losses: tuple[float, ...]
    initial_learning_rate: float
    final_learning_rate: float

    def __str__(self) -> str:
        """Format the proposal as options of `billhook recipe export`."""
        return (
            f"--initial-lr {self.initial_learning_rate:g} --final-lr {self.final_learning_rate:g}"
        )


def run_range_test(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Any],
    compute_loss: Callable[[Any], torch.Tensor],
    *,
    min_rate: float = 1e-7,
    max_rate: float = 1.0,
    step_count: int = 100,
) -> RangeTestResult:
    """Train with an exponentially growing rate until the loss diverges, and propose half that rate.

    `compute_loss(batch)` returns the model's loss on one of `batches`. A trained model's loss has
    no steep descent to locate, and varies more between batches than between rates. So the test
    looks for divergence, on fixed probe batches. The model and the optimizer are restored.
    """
    if not 0 < min_rate < max_rate <= 1 or step_count < 2:
        raise UserError(
            "Expected 0 < min_rate < max_rate <= 1 and step_count >= 2, "
            f"got {min_rate:g}, {max_rate:g} and {step_count}."
        )
    stream = _repeat_batches(batches)
    probe_batches = list(itertools.islice(stream, PROBE_BATCH_COUNT))

    def measure_loss() -> float:
        model.eval()
        with torch.no_grad():
            return float(np.mean([float(compute_loss(batch)) for batch in probe_batches]))

    model_state, optimizer_state = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    modes = {module: module.training for module in model.modules()}
    rates: list[float] = []
    losses: list[float] = []
    stable_count = 1
    try:
        initial_loss = measure_loss()
        if not math.isfinite(initial_loss):
            raise UserError(f"compute_loss must return a finite loss, got {initial_loss}.")
        for rate in np.geomspace(min_rate, max_rate, step_count).tolist():
            for group in optimizer.param_groups:
                group["lr"] = rate
            model.train()
            optimizer.zero_grad()
            compute_loss(next(stream)).backward()
            optimizer.step()
            rates.append(rate)
            losses.append(measure_loss())
            if losses[-1] <= min(initial_loss, *losses) + DIVERGENCE_MARGIN * abs(initial_loss):
                stable_count = len(losses)
            elif len(losses) - stable_count == DIVERGENCE_STEP_COUNT:
                break
    finally:
        optimizer.zero_grad()
        model.load_state_dict(model_state)
        optimizer.load_state_dict(optimizer_state)
        for module, is_training in modes.items():
            module.training = is_training
    initial = round_to_precision(rates[stable_count - 1] / 2, 2)
    return RangeTestResult(tuple(rates), tuple(losses), initial, round_to_precision(initial / 100))


def _repeat_batches(batches: Iterable[Any]) -> Iterator[Any]:
    while True:
        iterator = iter(batches)
        if (first := next(iterator, None)) is None:
            raise UserError("batches is empty or exhausted. Pass a DataLoader or a list.")
        yield first
        yield from iterator
