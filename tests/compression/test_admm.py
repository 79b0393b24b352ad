import numpy as np
import pytest

from billhook.compression.admm import AdmmSolver
from billhook.compression.calibration.moments import LayerStatistics, Moments
from billhook.graph.masks import compute_keep_mask
from tests.compression.calibration_data import generate_correlated_features

X = generate_correlated_features(4000, 64)
WEIGHT = np.random.default_rng(1).standard_normal((1, 32, 64), np.float32)


def create_solver(weight=WEIGHT, x=X):
    centred = x - x.mean(axis=0)
    covariance = (centred.T @ centred / len(x))[None]
    y = x @ weight.mT
    cross = weight @ covariance
    moments = Moments(len(x), x.mean(0)[None], covariance, y.mean(1), y.var(1), cross, x[0])
    return AdmmSolver(LayerStatistics(weight, moments, {}, np.float32(1)))


def measure_error(weight):
    unseen = generate_correlated_features(2000, 64, seed=5)
    return (unseen @ (weight - WEIGHT).mT).var(axis=1).sum() / (unseen @ WEIGHT.mT).var(1).sum()


@pytest.mark.parametrize(
    ("pattern", "sparsity"), [("unstructured", 0.75), ("block4", 0.625), ("2:4", 0.5)]
)
def test_the_solver_loses_far_less_than_pruning_by_magnitude(pattern, sparsity):
    pruned = create_solver().prune(sparsity, pattern)
    assert (pruned == 0).mean() == sparsity
    assert not np.signbit(pruned[pruned == 0]).any()
    assert (
        measure_error(pruned)
        < measure_error(WEIGHT * compute_keep_mask(WEIGHT**2, sparsity, pattern)) / 5
    )


def test_estimated_errors_match_the_measured_ones():
    solver, levels = create_solver(), [0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
    measured = [measure_error(solver.prune(level, "unstructured")) for level in levels]
    assert solver.compute_error(solver.prune(0.9, "unstructured")) == pytest.approx(
        measured[-2], rel=0.1
    )
    np.testing.assert_allclose(
        solver.estimate_errors(levels, "unstructured"), measured, rtol=0.3, atol=0.005
    )


def test_constant_inputs_are_pruned_first():
    x = X.copy()
    x[:, :16] = 3
    assert not create_solver(x=x).prune(0.5, "unstructured")[..., :16].any()


def test_constant_inputs_and_a_weight_of_zeros_give_finite_results():
    assert np.isfinite(create_solver(x=np.ones_like(X)).prune(0.5, "unstructured")).all()
    assert not create_solver(weight=np.zeros_like(WEIGHT)).prune(0.5, "unstructured").any()
