import copy

import pytest

torch = pytest.importorskip("torch")

from billhook.recipes.range_test import run_range_test  # noqa: E402

pytestmark = pytest.mark.training


@pytest.mark.parametrize("curvature", [10.0, 1000.0])
def test_the_proposal_is_near_the_stability_limit_and_the_state_is_restored(curvature):
    """Gradient descent on `curvature * w**2 / 2` diverges above a rate of `2 / curvature`."""
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.123)
    original = copy.deepcopy(model.state_dict())

    def compute_loss(target):
        return curvature * ((model.weight - target).square().sum() / 2 + 0.1)

    result = run_range_test(model, optimizer, list(0.05 * torch.randn(50)), compute_loss)
    assert 0.5 / curvature < result.initial_learning_rate < 2 / curvature
    assert str(result).startswith(f"--initial-lr {result.initial_learning_rate:g} --final-lr")
    assert optimizer.param_groups[0]["lr"] == 0.123
    torch.testing.assert_close(model.state_dict(), original, rtol=0, atol=0)
