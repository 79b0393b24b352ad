"""SparseML 1.8.0 and Billhook's hook train the same network with the same recipes."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from billhook.recipes.export import render_recipe_yaml
from billhook.recipes.schedule import RateKind
from tests.recipes.plans import NAMES, PLAN, make_plan_with_sparsities, make_schedule

pytest.importorskip("torch")

from billhook.recipes.hook import attach_recipe
from tests.recipes import small_training as small

pytestmark = [pytest.mark.training, pytest.mark.xdist_group("sparseml")]

SPARSEML_PYTHON = Path(__file__).parents[2] / ".sparseml" / "bin" / "python"

EDITED = replace(
    make_schedule(),
    pruning_start=0.0,
    interpolation="inverse_cubic",
    update_frequency=0.5,
    weight_decay=0.01,
    frozen=("0.bias", "re:6\\.b.*"),
)
PLANS_AND_SCHEDULES = {
    **{kind: (PLAN, make_schedule(8, kind)) for kind in get_args(RateKind)},
    "one_epoch": (PLAN, make_schedule(1, "multi_step")),
    "edited": (PLAN, EDITED),
    "block4": (make_plan_with_sparsities(0, 0.75, 0.875, 0.5, pattern="block4"), make_schedule()),
    "two_of_four": (make_plan_with_sparsities(0, 0, 0.5, 0.5, pattern="2:4"), make_schedule()),
}
RECIPES = {
    name: render_recipe_yaml(plan, NAMES, schedule)
    for name, (plan, schedule) in PLANS_AND_SCHEDULES.items()
} | {
    "transfer": render_recipe_yaml(PLAN, NAMES, make_schedule(2, "step", transfer=True)),
    "third_party": Path(__file__).with_name("sparseml_recipe.yaml").read_text(),
}
QUANTIZING = render_recipe_yaml(
    make_plan_with_sparsities(0, 0.75, 0.9, 0, int8=(1, 2)), NAMES, make_schedule(quantize=True)
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    assert SPARSEML_PYTHON.exists(), "Run tests/recipes/install_sparseml.sh first."
    directory = tmp_path_factory.mktemp("sparseml")
    for name, text in (RECIPES | {"quantizing": QUANTIZING}).items():
        (directory / f"{name}.yaml").write_text(text)
    offline = {"NM_DISABLE_ANALYTICS": "1", "NM_VERSION_CHECK": "false", "HOME": str(directory)}
    command = [SPARSEML_PYTHON, small.__file__, *(path.name for path in directory.glob("*.yaml"))]
    subprocess.run(command, check=True, cwd=directory, env=os.environ | offline)
    return directory


def read_sparseml_result(directory, name):
    return json.loads((directory / f"{name}.yaml.json").read_text())


@pytest.mark.parametrize("name", PLANS_AND_SCHEDULES)
def test_sparseml_reaches_the_planned_sparsities(directory, name):
    last = read_sparseml_result(directory, name)["history"][-1]
    reached = [last[parameter.name] for parameter in NAMES.parameters]
    assert reached == pytest.approx(
        [layer.sparsity for layer in PLANS_AND_SCHEDULES[name][0].layers], abs=1e-3
    )


@pytest.mark.parametrize("name", RECIPES)
def test_the_hook_agrees_at_every_step(directory, name):
    expected = read_sparseml_result(directory, name)["history"]
    network = small.build_half_pruned_network() if name == "transfer" else small.build_network()
    optimizer = small.create_sgd(network)
    attach_recipe(directory / f"{name}.yaml", network, optimizer, small.STEPS_PER_EPOCH)
    history = small.train(network, optimizer, range(len(expected)))
    assert history
    for step, (actual, reference) in enumerate(zip(history, expected, strict=True)):
        assert actual == pytest.approx(reference, rel=1e-6), f"step {step}"


def test_sparseml_quantizes_the_planned_layers(directory):
    quantized = read_sparseml_result(directory, "quantizing")["quantized"]
    assert [name.split(".")[0] for name in quantized] == ["2", "4"]
