"""Training code to copy. It contains no text of the user's: the recipe file holds all names."""

import math

from billhook.recipes.schedule import Schedule

_TEACHER_ARGUMENT = ", teacher=copy.deepcopy(model)"


def render_training_loop(schedule: Schedule) -> str:
    """Return a PyTorch training loop that executes recipe.yaml and exports the model."""
    distills = schedule.distillation_hardness is not None
    loss = "loss_function(model(inputs), labels)"
    return f"""\
{"import copy\n\n" * distills}import torch
from billhook.recipes.hook import attach_recipe

# Define model, optimizer, loader and loss_function first.
hook = attach_recipe("recipe.yaml", model, optimizer, len(loader){_TEACHER_ARGUMENT * distills})

model.train()
for epoch in range({math.ceil(schedule.epochs)}):
    for inputs, labels in loader:
        optimizer.zero_grad()
        {f"hook.distill({loss})" if distills else loss}.backward()
        optimizer.step()
    print(f"Epoch {{epoch + 1}}: the pruned layers are {{hook.sparsity():.1%}} sparse")

hook.detach()
torch.onnx.export(model.eval(), (inputs,), "pruned.onnx")
"""


def render_trainer_code(schedule: Schedule) -> str:
    """Return code that executes recipe.yaml in Hugging Face's Trainer."""
    distills = schedule.distillation_hardness is not None
    quantizes = schedule.quantization_start is not None
    export = """
# A checkpoint holds float weights only. Export here to keep the int8 scales.
model.config.use_cache = False
batch = next(iter(trainer.get_train_dataloader()))
inputs = {name: tensor for name, tensor in batch.items() if name != "labels"}
torch.onnx.export(model.eval(), (), "pruned.onnx", kwargs=inputs)
"""
    return f"""\
{"import copy\n\n" * distills}{"import torch\n" * quantizes}\
from billhook.recipes.trainer import RecipeCallback
from transformers import Trainer, TrainingArguments

# Define model and train_dataset first.
trainer = Trainer(
    model=model,
    args=TrainingArguments("pruned", num_train_epochs={schedule.epochs:g}),
    train_dataset=train_dataset,
    callbacks=[RecipeCallback("recipe.yaml"{_TEACHER_ARGUMENT * distills})],
)
trainer.train()
trainer.save_model()
{export * quantizes}"""
