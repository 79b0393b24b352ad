import os
from dataclasses import replace

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.recipes.export import render_recipe_yaml
from tests.recipes.plans import NAMES, PLAN, make_plan_with_sparsities, make_schedule

os.environ.setdefault("KERAS_BACKEND", "torch")
keras = pytest.importorskip("keras")

from billhook.recipes.keras import KerasRecipeCallback  # noqa: E402

pytestmark = pytest.mark.training


def build_network():
    keras.utils.set_random_seed(0)
    network = keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            keras.layers.Conv2D(8, 3, activation="relu", name="0"),
            keras.layers.Conv2D(16, 3, name="2"),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu", name="4"),
            keras.layers.Dense(4, activation="softmax", name="6"),
        ]
    )
    network.compile(keras.optimizers.SGD(momentum=0.9), "sparse_categorical_crossentropy")
    return network


def fit_network(network, path, plan=PLAN, epochs=5, **changes):
    path.write_text(render_recipe_yaml(plan, NAMES, replace(make_schedule(), **changes)))
    callback = KerasRecipeCallback(path)
    images = np.random.default_rng(0).normal(size=(32, 6, 6, 3)).astype(np.float32)
    network.fit(images, np.arange(32) % 4, 8, epochs, verbose=0, callbacks=[callback])
    return callback


def test_the_recipe_sets_the_sparsities_rates_and_frozen_variables(tmp_path):
    network = build_network()
    first_kernel = network.get_weights()[0].copy()
    callback = fit_network(network, tmp_path / "r.yaml", frozen=("0.weight",), weight_decay=0.01)
    kernels = network.get_weights()[::2]
    assert [(kernel == 0).mean() for kernel in kernels] == pytest.approx(
        [0, 0.75, 0.9, 0.5], abs=1e-3
    )
    assert callback.sparsities()["4.kernel"] == pytest.approx(0.9, abs=1e-3)
    np.testing.assert_array_equal(kernels[0], first_kernel)
    assert float(network.optimizer.learning_rate.numpy()) < 0.005
    assert network.optimizer.weight_decay == 0.01


def test_blocks_run_along_the_input_channels(tmp_path):
    network = build_network()
    plan = make_plan_with_sparsities(0, 0.5, 0.5, 0, pattern="block4")
    fit_network(network, tmp_path / "r.yaml", plan)
    for kernel in network.get_weights()[2:6:2]:
        zero_counts = (kernel == 0).reshape(-1, 4, kernel.shape[-1]).sum(1)
        assert set(np.unique(zero_counts)) == {0, 4}


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"epochs": 2}, "Set epochs to 5"), ({"quantization_start": 4.0}, "not in Keras")],
)
def test_a_recipe_that_cannot_complete_is_rejected(tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        fit_network(build_network(), tmp_path / "r.yaml", **options)
