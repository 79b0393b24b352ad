"""Chooses how many units each dependency group keeps, jointly with its layers' zeros and precision.

For a Lagrange multiplier (loss per millisecond), each group takes the width that minimizes its own
loss and latency plus those of the best option of each of its layers at that width.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from billhook.planning.candidates import SPARSITY_GRID, Options
from billhook.planning.knapsack import OptionTable
from billhook.planning.profiles import LossProfile, SpeedProfile

Widths = tuple[int, ...]
"""For each group, an index into its `removed` fractions."""

# Choosing a width needs only every fifth sparsity of the grid.
_OPTION_STRIDE = 5


@dataclass(frozen=True)
class _Group:
    id: str
    rows: list[int]  # The consumer, then its feeders.
    removed: NDArray[np.float64]  # [width]
    losses: NDArray[np.float64]  # [width]
    scales: NDArray[np.float64]  # [width]
    other_ms: float


class WidthSelector:
    """Covers the groups that both profiles have, and that contain no pinned or excluded layer."""

    def __init__(self, options: Options, speed: SpeedProfile, loss: LossProfile) -> None:
        self._options = options
        rows = {layer.id: row for row, layer in enumerate(loss.layers)}
        speeds = {group.id: group for group in speed.groups}
        self.groups = [
            _Group(
                id=group.id,
                rows=[rows[name] for name in (group.id, *group.feeders)],
                removed=np.array(group.removed),
                losses=np.array(group.losses),
                scales=np.interp(group.removed, timed.removed, timed.scales),
                other_ms=timed.other_ms,
            )
            for group in loss.groups
            if (timed := speeds.get(group.id))
            and options.overrides.keys().isdisjoint((group.id, *group.feeders))
        ]
        self._tables = [self._tabulate_group(group) for group in self.groups]

    def select(self, multiplier: float) -> Widths:
        """Return the optimal widths if one millisecond is worth `multiplier` in loss."""
        widths = []
        for group, (losses, ms) in zip(self.groups, self._tables, strict=True):
            layers = (losses + multiplier * ms).min(axis=2).sum(axis=1)
            group_cost = group.losses - multiplier * group.other_ms * group.removed
            widths.append(int(np.argmin(layers + group_cost)))
        return tuple(widths)

    def find_nearest(self, removed: Mapping[str, float]) -> Widths:
        """Return the widths nearest to the `removed` fractions, which are keyed by consumer."""
        return tuple(
            int(np.abs(group.removed - removed.get(group.id, 0)).argmin()) for group in self.groups
        )

    def build_options(self, widths: Widths) -> Options:
        """Return the layers' options at `widths`. A group's loss is added to its consumer's."""
        options = self._options
        removed, group_losses = np.zeros((2, len(options.kept)))
        kept, scales = np.ones((2, len(options.kept)))
        saved_ms = 0.0
        for group, width in zip(self.groups, widths, strict=True):
            removed[group.rows[0]] = group.removed[width]
            group_losses[group.rows[0]] = group.losses[width]
            kept[group.rows] *= 1 - group.removed[width]
            scales[group.rows] *= group.scales[width]
            saved_ms += group.other_ms * float(group.removed[width])
        return replace(
            options,
            ms=options.ms * scales[:, None],
            loss=_scale_losses(options.loss, kept) + group_losses[:, None],
            fixed_ms=max(options.fixed_ms - saved_ms, 0.1 * options.fixed_ms),
            removed=removed,
            kept=kept,
        )

    def _tabulate_group(self, group: _Group) -> tuple[OptionTable, OptionTable]:
        """Return the loss and latency tables of the group's layers as [width, layer, option]."""
        options, layer_count = self._options, len(group.rows)
        rows = np.tile(group.rows, len(group.removed))
        losses = _scale_losses(options.loss[rows], np.repeat(1 - group.removed, layer_count))
        losses[~options.allowed[rows]] = np.inf
        ms = options.ms[rows] * np.repeat(group.scales, layer_count)[:, None]
        columns = np.arange(losses.shape[1]) % SPARSITY_GRID.size % _OPTION_STRIDE == 0
        shape = (len(group.removed), layer_count, -1)
        return losses[:, columns].reshape(shape), ms[:, columns].reshape(shape)


def _scale_losses(losses: OptionTable, kept: NDArray[np.float64]) -> OptionTable:
    """Estimate the loss of zeros in layers of which unit removal leaves the fractions `kept`.

    If all units matter equally, the loss is proportional to `kept`. If the removed units are those
    that zeros would have emptied anyway, it is that of the full layer with the same count of
    non-zeros. Real layers lie between, so this takes the geometric mean.
    """
    curves = losses.reshape(len(losses), -1, SPARSITY_GRID.size)
    equivalent = 1 - kept[:, None] * (1 - SPARSITY_GRID)
    indexes = np.searchsorted(SPARSITY_GRID, equivalent - 1e-9).clip(max=SPARSITY_GRID.size - 1)
    shifted = np.take_along_axis(curves, indexes[:, None], axis=2)
    proportional = kept[:, None, None] * (curves - curves[..., :1])
    scaled = np.sqrt((proportional * (shifted - shifted[..., :1])).clip(min=0)) + curves[..., :1]
    return np.asarray(scaled.reshape(losses.shape))
