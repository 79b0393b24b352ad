import copy

import pytest

from billhook.errors import UserError
from billhook.graph.parameter_names import ParameterName, ParameterNames
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes import code_samples
from billhook.recipes.export import render_recipe_yaml
from tests.recipes.plans import make_schedule

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from billhook.recipes.trainer import RecipeCallback  # noqa: E402

pytestmark = pytest.mark.training

NAME = "transformer.h.0.mlp.c_fc.weight"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_recipe(schedule):
    names = ParameterNames((ParameterName("w", NAME, (8, 32), "certain", ""),))
    with open("recipe.yaml", "w") as file:  # noqa: PTH123
        file.write(render_recipe_yaml(Plan((LayerPlan("w", 0.75, "block4"),)), names, schedule))


def build_gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (40, 4))]
    return transformers.GPT2LMHeadModel(config), rows


def create_trainer(model, rows, callback, **arguments):
    arguments = transformers.TrainingArguments("pruned", disable_tqdm=True, **arguments)
    return transformers.Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows[:8], callbacks=[callback]
    )


@pytest.mark.parametrize("options", [{}, {"quantize": True, "distill": True}])
def test_the_code_sample_prunes_gpt2_along_its_inputs(options):
    schedule = make_schedule(2, **options)
    write_recipe(schedule)
    model, rows = build_gpt2()
    exec(code_samples.render_trainer_code(schedule), {"model": model, "train_dataset": rows})
    zeros = transformers.GPT2LMHeadModel.from_pretrained("pruned").get_parameter(NAME) == 0
    assert zeros.float().mean() == 0.75
    assert set(zeros.unflatten(0, (2, 4)).sum(1).unique().tolist()) == {0, 4}
    if options:
        import onnx

        assert "QuantizeLinear" in {node.op_type for node in onnx.load("pruned.onnx").graph.node}


@pytest.mark.parametrize("epochs", [3, 5])
def test_load_best_model_at_end_restores_only_a_fully_pruned_checkpoint(epochs):
    write_recipe(make_schedule(5))
    model, rows = build_gpt2()
    # The loss falls, so treating a higher loss as better makes the first checkpoint the best.
    create_trainer(
        model,
        rows,
        RecipeCallback("recipe.yaml"),
        num_train_epochs=epochs,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        greater_is_better=True,
    ).train()
    assert (model.get_parameter(NAME) == 0).float().mean() == 0.75


def test_a_training_that_stops_before_pruning_ends_is_rejected_before_the_first_step():
    write_recipe(make_schedule(10))
    model, rows = build_gpt2()
    original = copy.deepcopy(model.state_dict())
    trainer = create_trainer(model, rows, RecipeCallback("recipe.yaml"), num_train_epochs=3)
    with pytest.raises(UserError, match=r"epoch 3, but .* until epoch 6.*num_train_epochs to 10"):
        trainer.train()
    torch.testing.assert_close(model.state_dict(), original, rtol=0, atol=0)
