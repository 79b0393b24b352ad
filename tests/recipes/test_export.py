import csv
import io
from dataclasses import replace

import pytest

from billhook.errors import UserError
from billhook.graph.parameter_names import ParameterNames
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes.builder import UnknownNamesError
from billhook.recipes.export import preview_recipe, render_layer_csv, render_recipe_yaml
from billhook.recipes.modifiers import Pruning, Quantization
from billhook.recipes.parser import parse_recipe
from tests.recipes.plans import NAMES, PLAN, make_plan_with_sparsities, make_schedule


def rename_first_parameter(name, **changes):
    first, *rest = NAMES.parameters
    return ParameterNames((replace(first, name=name, **changes), *rest))


def parse_modifiers(text, cls):
    return [modifier for modifier in parse_recipe(text).modifiers if isinstance(modifier, cls)]


def test_an_unknown_name_stops_the_export_only_if_its_layer_is_pruned():
    plan = make_plan_with_sparsities(0.5, 0.5, 0, 0)
    with pytest.raises(UnknownNamesError, match="onnx::W_0"):
        render_recipe_yaml(plan, rename_first_parameter(None))
    preview = preview_recipe(plan, rename_first_parameter(None), make_schedule())
    assert preview.yaml is None
    assert "onnx::W_0" in preview.problem
    assert (
        len(parse_modifiers(render_recipe_yaml(PLAN, rename_first_parameter(None)), Pruning)) == 3
    )


def test_a_structured_plan_has_no_recipe():
    with pytest.raises(UserError, match="structured"):
        render_recipe_yaml(make_plan_with_sparsities(0, 0.5, 0, 0, pattern="structured"), NAMES)


def test_an_int8_plan_carries_quantization_for_its_int8_layers():
    (quantization,) = parse_modifiers(
        render_recipe_yaml(make_plan_with_sparsities(0, 0.5, 0, 0, int8=(1, 2)), NAMES),
        Quantization,
    )
    assert quantization.ignore == ("0", "6")
    assert not parse_modifiers(render_recipe_yaml(PLAN, NAMES), Quantization)


@pytest.mark.parametrize("name", ["null", "0.5", "yes", "-", "2024-01-01", "größe.weight"])
def test_a_name_that_looks_like_another_value_stays_text(name):
    text = render_recipe_yaml(make_plan_with_sparsities(0.5, 0, 0, 0), rename_first_parameter(name))
    assert parse_modifiers(text, Pruning)[0].params == (name,)
    assert list(parse_recipe(text).parameter_shapes) == [name]


@pytest.mark.parametrize("layer", ["=1+1", "@SUM(A1)", "\t-2", 'a,"b"\n=c'])
def test_a_layer_id_stays_text_in_the_table_and_out_of_the_code(layer):
    names = rename_first_parameter("0.weight", layer=layer)
    plan = Plan((LayerPlan(layer, 0.5),))
    (row,) = csv.DictReader(io.StringIO(render_layer_csv(plan, names)))
    assert row["layer"] == (layer if layer.startswith("a") else f"'{layer}")
    assert (row["shape"], row["weights"], row["sparsity"]) == ("8x3x3x3", "216", "0.5")
    preview = preview_recipe(plan, names, make_schedule())
    assert layer not in preview.yaml + preview.training_loop + preview.trainer
