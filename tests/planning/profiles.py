"""Synthetic profiles for the planner's tests."""

import numpy as np

from billhook.planning.profiles import DropPoint, LayerLoss, LayerSpeed, LossProfile, SpeedProfile

LEVELS = (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.995)


def make_synthetic_profiles(count=8, seed=0, int8=False):
    rng = np.random.default_rng(seed)
    levels = np.array(LEVELS)
    speeds, losses = [], []
    for index in range(count):
        ms = rng.uniform(0.2, 3) * np.minimum(1, 1.2 - 1.1 * levels)
        loss = 10 ** rng.uniform(-3, -1) * levels**4 / (1.05 - levels) * 8 / count
        speeds.append(
            LayerSpeed(
                f"layer{index}",
                LEVELS,
                tuple(ms.tolist()),
                (0.01,) * len(LEVELS),
                tuple((ms / 3).tolist()) if int8 else (),
            )
        )
        losses.append(
            LayerLoss(
                f"layer{index}",
                int(rng.integers(1_000, 100_000)),
                0,
                LEVELS,
                tuple(loss.tolist()),
                tuple((loss + 1e-4).tolist()) if int8 else (),
            )
        )
    dense_ms = 1 + sum(layer.ms[0] for layer in speeds)
    speed = SpeedProfile(
        "billhook", "unstructured", "a CPU", 2, {"x": (1, 8)}, dense_ms, dense_ms, 1, tuple(speeds)
    )
    drops = (DropPoint(0, 0), DropPoint(0.02, 1), DropPoint(10, 50))
    return speed, LossProfile("unstructured", "samples", "KL", 64, tuple(losses), drops)
