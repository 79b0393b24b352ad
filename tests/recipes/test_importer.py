import contextlib
import random
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from billhook import documents
from billhook.errors import LimitError, UserError
from billhook.recipes import name_patterns
from billhook.recipes.export import preview_recipe, render_plan_json, render_recipe_yaml
from billhook.recipes.importer import import_recipe
from billhook.recipes.schedule import RateKind
from tests.recipes.plans import NAMES, PLAN, make_plan_with_sparsities, make_schedule

SPARSEML_RECIPE = Path(__file__).with_name("sparseml_recipe.yaml").read_text()


def import_text(text):
    return import_recipe(text.encode(), NAMES)


def get_layer_settings(plan):
    return [(layer.sparsity, layer.precision) for layer in plan.layers]


def render_pruning_recipe(tag="GMPruningModifier", **changes):
    fields = {"params": "[4.weight]", "init_sparsity": 0.1, "final_sparsity": 0.8}
    fields |= {"start_epoch": 1, "end_epoch": 3, "update_frequency": 0.5} | changes
    return f"modifiers:\n- !{tag}\n" + "".join(f"  {k}: {v}\n" for k, v in fields.items())


@pytest.mark.parametrize("kind", get_args(RateKind))
@pytest.mark.parametrize("transfer", [False, True])
def test_an_exported_recipe_round_trips(kind, transfer):
    plan = make_plan_with_sparsities(0.03, 0.75, 0.9, 0, pattern="block4", int8=(1, 2))
    schedule = make_schedule(20, kind, quantize=True, distill=True, transfer=transfer)
    text = render_recipe_yaml(
        plan, NAMES, replace(schedule, weight_decay=0.0, frozen=("re:0\\..*",))
    )
    result = import_text(text)
    assert result.not_honoured == ()
    assert render_recipe_yaml(result.plan, NAMES, result.schedule) == text


def test_a_saved_plan_is_imported_with_every_layer_pinned():
    result = import_text(render_plan_json(PLAN))
    assert get_layer_settings(result.plan) == get_layer_settings(PLAN)
    assert [item.sparsity for item in result.plan.goal.overrides] == [0, 0.75, 0.9, 0.5]


@pytest.mark.parametrize(
    "text",
    [
        SPARSEML_RECIPE,
        "\ufeff" + SPARSEML_RECIPE.replace("\n", "\r\n"),
        f"<!-- A licence -->\n\n---\n{SPARSEML_RECIPE}---\n\n# Notes: how it was made\n",
        "first_stage:\n" + re.sub(r"(?m)^", "  ", SPARSEML_RECIPE),
    ],
    ids=["plain", "windows", "markdown", "staged"],
)
def test_a_sparseml_recipe_is_imported_and_its_approximations_are_listed(text):
    result = import_text(text)
    assert [layer.sparsity for layer in result.plan.layers] == [0, 0.8, 0.6, 0.5]
    schedule = result.schedule
    assert (schedule.epochs, schedule.pruning_start, schedule.pruning_end) == (8, 1, 5)
    notes = " ".join(result.not_honoured)
    for expected in (
        "mask_type 4x1",
        "schedules differ",
        "!LearningRateFunctionModifier at epoch 0",
    ):
        assert expected in notes


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            render_pruning_recipe() + "- !LayerPruningModifier\n  layers: [a]\n",
            "!LayerPruningModifier is not",
        ),
        (
            render_pruning_recipe() + "- !DistillationModifier\n  end_epoch: 2\n",
            "distills all logits",
        ),
        (render_pruning_recipe(phased=True), "field phased"),
        (render_pruning_recipe("OBSPruningModifier"), "magnitude pruning replaces it"),
        (render_pruning_recipe("GlobalMagnitudePruningModifier"), "Global pruning"),
        (render_pruning_recipe(params="[4.weight, head.weight]"), "matches head.weight"),
        (
            render_pruning_recipe() + "- !ConstantPruningModifier\n  params: [2.weight]\n",
            "either prunes or keeps",
        ),
    ],
)
def test_unsupported_modifiers_and_fields_are_listed(text, note):
    result = import_text(text)
    assert note in " ".join(result.not_honoured)
    assert result.plan.layers[2].sparsity == 0.8


@pytest.mark.parametrize("params", ["module.4.weight", "['onnx::W_4']", "re:4"])
def test_other_ways_to_name_a_layer(params):
    assert [
        item.sparsity for item in import_text(render_pruning_recipe(params=params)).plan.layers
    ] == [
        0,
        0,
        0.8,
        0,
    ]


def test_an_unquoted_two_of_four_is_not_a_number_in_base_sixty():
    text = render_pruning_recipe(mask_type="2:4", init_sparsity=0.5, final_sparsity=0.5)
    assert import_text(text).plan.layers[2].pattern == "2:4"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a recipe"),
        ("a: [", "not valid YAML"),
        (render_pruning_recipe() + render_pruning_recipe(), "given twice"),
        (render_pruning_recipe(final_sparsity=80), r"final_sparsity must be in \[0, 1\], got 80"),
        (render_pruning_recipe(final_sparsity=".nan"), "final_sparsity"),
        (render_pruning_recipe(params="[other.bias]"), "No layer of this model matches other.bias"),
        (render_pruning_recipe(end_epoch="eval(n)"), "variable n is not defined"),
        ("n: eval(n + 1)\n" + render_pruning_recipe(end_epoch="eval(n)"), "circular"),
        (render_pruning_recipe(end_epoch="eval(9**9**9)"), "Cannot evaluate"),
        ('{"layers": [{"id": "other", "sparsity": 0.5}]}', "None of the plan's layers"),
        ('{"layers": [{"id": "onnx::W_4", "sparsity": 50}]}', "sparsity"),
    ],
)
def test_an_invalid_recipe_is_rejected_with_the_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        import_text(text)


@pytest.mark.parametrize(
    "value", ["eval(open('{}', 'w'))", "!!python/object/apply:builtins.open ['{}', 'w']"]
)
def test_nothing_in_a_recipe_is_run(tmp_path, value):
    with pytest.raises(UserError):
        import_text(render_pruning_recipe(end_epoch=value.format(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "#" * 5_000_000,
        "a: " + "[" * 100 + "]" * 100,
        "a: &a [*a]",
        "a0: &a0 {k: 1}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
        "v0: 1\n"
        + "".join(f"v{n + 1}: eval(v{n} + v{n})\n" for n in range(40))
        + render_pruning_recipe(end_epoch="eval(v40)"),
        render_pruning_recipe(params="['re:((a{999}){999}){999}']"),
    ],
    ids=["size", "depth", "recursion", "aliases", "variables", "repeats"],
)
def test_input_over_a_limit_is_rejected(text):
    with pytest.raises(LimitError):
        import_text(text)


def test_catastrophic_backtracking_times_out(monkeypatch):
    monkeypatch.setattr(name_patterns, "MATCH_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(LimitError, match="simpler pattern"):
        name_patterns.PatternMatcher(["a" * 80 + "b"], []).find("re:(a|aa)+$")


REPLACEMENTS = (
    *(
        "",
        "-1",
        "0",
        "1",
        "0.5",
        "1e-320",
        "1e308",
        "9" * 400,
        ".inf",
        ".nan",
        "~",
        "true",
        "[]",
        "{}",
    ),
    *(
        "[[1]]",
        "[1, 4]",
        "{a: b}",
        "{[1]: 2}",
        "!X",
        "!X [1]",
        "!!bool x",
        "!!set {a}",
        "!!binary AA==",
    ),
    *(
        "2024-13-01",
        "*a",
        "&a",
        "eval()",
        "eval(1/0)",
        "eval(round(1, 1e308))",
        "re:(",
        "2:4",
        "\0",
        "-",
    ),
)


def mutate(text, rng):
    tokens = re.split(r"([\w.!\-]+|\n)", text)
    for _ in range(rng.randint(1, 2)):
        tokens[rng.randrange(1, len(tokens), 2)] = rng.choice(
            (*REPLACEMENTS, *rng.sample(tokens, 9))
        )
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(4))
def test_seeded_mutations_give_a_result_or_a_clear_error(seed):
    plan = make_plan_with_sparsities(0, 0.75, 0.9, 0.5, int8=(1,))
    schedule = replace(
        make_schedule(9, "multi_step", quantize=True), weight_decay=0.1, frozen=("a",)
    )
    originals = SPARSEML_RECIPE, render_recipe_yaml(plan, NAMES, schedule), render_plan_json(plan)
    rng, results = random.Random(seed), 0
    for _ in range(150):
        with contextlib.suppress(UserError):
            result = import_text(mutate(rng.choice(originals), rng))
            documents.dump(preview_recipe(result.plan, NAMES, result.schedule or schedule))
            results += 1
    assert 0 < results < 150
