import pytest

from billhook.errors import UserError
from billhook.runtime import analyze_model
from tests.runtime.small_models import build_two_layers, draw_features


def analyze_two_layers(**options):
    analysis = analyze_model(
        build_two_layers().load(), [draw_features()], num_iterations=2, **options
    )
    assert analysis["native_share"] == 1
    return [layer for layer in analysis["layer_info"] if layer["flops"]]


def test_layers_have_their_flops_and_sparsities():
    first, second = analyze_two_layers(imposed_ks=0.95)
    assert (first["flops"], second["flops"]) == (2 * 18 * 40 * 50, 2 * 18 * 50 * 6)
    assert second["kernel_sparsity"] == pytest.approx(0.95, abs=0.01)
    assert first["activation_sparsity"] == 0 < second["activation_sparsity"]


def test_activation_sparsity_can_be_imposed():
    _, second = analyze_two_layers(imposed_as=0.85)
    assert second["activation_sparsity"] == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize("name", ["imposed_as", "imposed_ks"])
def test_a_sparsity_outside_its_range_is_rejected(name):
    with pytest.raises(UserError, match=rf"{name} must be in \[0, 1\), got 1.5"):
        analyze_two_layers(**{name: 1.5})
