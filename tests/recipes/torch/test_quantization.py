import copy
from dataclasses import replace

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.graph.layers import find_layers
from billhook.graph.loading import load_model
from billhook.graph.ort_session import make_reference_runner
from billhook.recipes.export import render_recipe_yaml
from billhook.runtime import compile_model
from tests.recipes.plans import NAMES, make_plan_with_sparsities, make_schedule

torch = pytest.importorskip("torch")

from billhook.recipes.hook import attach_recipe  # noqa: E402
from tests.recipes import small_training as small  # noqa: E402

pytestmark = pytest.mark.training

STEPS = range(5 * small.STEPS_PER_EPOCH)


@pytest.fixture
def recipe(tmp_path):
    plan = make_plan_with_sparsities(0, 0.75, 0.9, 0, int8=(1, 2))
    schedule = replace(make_schedule(), quantization_start=3.5)
    (tmp_path / "recipe.yaml").write_text(render_recipe_yaml(plan, NAMES, schedule))
    return tmp_path / "recipe.yaml"


def attach_to_network(recipe, network):
    optimizer = small.create_sgd(network)
    return optimizer, attach_recipe(recipe, network, optimizer, small.STEPS_PER_EPOCH)


def test_the_export_is_qdq_and_matches_the_trained_model(recipe, tmp_path):
    network = small.build_network()
    optimizer, hook = attach_to_network(recipe, network)
    small.train(network, optimizer, STEPS)
    hook.detach()
    assert network.state_dict().keys() == small.build_network().state_dict().keys()
    inputs = torch.randn(4, 3, 6, 6)
    expected = network.eval()(inputs).detach().numpy()
    unquantized = small.build_network()
    unquantized.load_state_dict(network.state_dict())
    quantization_error = np.abs(unquantized(inputs).detach().numpy() - expected).max()
    torch.onnx.export(
        network,
        (inputs,),
        tmp_path / "model.onnx",
        input_names=["x"],
        dynamic_shapes=({0: "batch"},),
    )
    model = load_model(tmp_path / "model.onnx")
    assert len(find_layers(model)) == 4
    assert sum(node.op_type == "DequantizeLinear" for node in model.graph) == 4
    engine, feed = compile_model(model), {"x": inputs.numpy()}
    assert not engine.fallback_reasons
    assert sum("int8" in step.kernel for step in engine.profile(feed)) == 2
    for [actual] in (engine.run(feed), make_reference_runner(model)(feed)):
        assert np.abs(actual - expected).max() < 0.2 * quantization_error


def test_a_resumed_run_keeps_the_observed_ranges(recipe):
    network, resumed = small.build_network(), small.build_network(seed=1)
    optimizer, _ = attach_to_network(recipe, network)
    small.train(network, optimizer, STEPS[:28])
    model_state, optimizer_state = copy.deepcopy((network.state_dict(), optimizer.state_dict()))
    small.train(network, optimizer, STEPS[28:])
    optimizer, _ = attach_to_network(recipe, resumed)
    resumed.load_state_dict(model_state)
    optimizer.load_state_dict(optimizer_state)
    small.train(resumed, optimizer, STEPS[28:])
    torch.testing.assert_close(resumed.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_batch_norm_statistics_are_frozen(recipe):
    network = small.build_network()
    network[1] = torch.nn.BatchNorm2d(8)
    optimizer, _ = attach_to_network(recipe, network)
    small.train(network, optimizer, STEPS)
    assert network[1].num_batches_tracked == 30


def test_an_unknown_ignored_module_is_rejected(recipe):
    recipe.write_text(recipe.read_text().replace("- '6'", "- head"))
    with pytest.raises(UserError, match="names head"):
        attach_to_network(recipe, small.build_network())
