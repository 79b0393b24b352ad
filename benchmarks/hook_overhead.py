"""How much time does the recipe hook add to a training step?

python -m benchmarks.hook_overhead [demo] [resnet50] [distilbert]

Whole steps vary by more than the hook takes, so it is timed inside them, between timers that
surround its two optimizer hooks. All layers are masked at 90%, with a learning rate schedule.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from billhook.graph.parameter_names import ParameterName, ParameterNames
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes.export import render_recipe_yaml
from billhook.recipes.hook import attach_recipe
from billhook.recipes.schedule import MASK_UPDATE_COUNT, Training, propose_schedule
from examples import fashion

STEPS = 4
STEPS_PER_EPOCH = 500


def build_demo():
    network = fashion.build_network()
    images = torch.rand(fashion.BATCH_SIZE, 1, 28, 28)
    return network, torch.optim.SGD, lambda: network(images)


def build_resnet50():
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig())
    images = torch.rand(8, 3, 224, 224)
    return network, torch.optim.SGD, lambda: network(images).logits


def build_distilbert():
    network = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    tokens = torch.randint(1000, (8, 128))
    return network, torch.optim.AdamW, lambda: network(tokens).logits


def write_recipe(network, schedule, path: Path) -> None:
    names = tuple(
        ParameterName(name, name, tuple(parameter.shape), "certain", "")
        for name, parameter in network.named_parameters()
        if parameter.ndim > 1 and "embeddings" not in name
    )
    plan = Plan(tuple(LayerPlan(item.layer, 0.9) for item in names))
    path.write_text(render_recipe_yaml(plan, ParameterNames(names), schedule))


def measure_overhead(name: str, build, directory: Path) -> None:
    network, optimizer_class, forward = build()
    optimizer = optimizer_class(network.parameters(), lr=1e-4)
    schedule = propose_schedule(Training(initial_learning_rate=1e-4))
    write_recipe(network, schedule, directory / "recipe.yaml")
    timestamps = []

    def register_timers():
        optimizer.register_step_pre_hook(lambda *_: timestamps.append(time.perf_counter()))
        optimizer.register_step_post_hook(lambda *_: timestamps.append(time.perf_counter()))

    register_timers()
    attach_recipe(
        directory / "recipe.yaml", network, optimizer, STEPS_PER_EPOCH, epoch=schedule.pruning_end
    )
    register_timers()
    in_hook, outside = [], []
    for _ in range(1 + STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        logits = forward()
        torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 2).backward()
        optimizer.step()
        in_hook.append(timestamps[-3] - timestamps[-4] + timestamps[-1] - timestamps[-2])
        outside.append(time.perf_counter() - start - in_hook[-1])
    # The first step computes the masks.
    update, hook, step = in_hook[0], statistics.median(in_hook[1:]), statistics.median(outside[1:])
    amortized = update * (MASK_UPDATE_COUNT + 1) / (schedule.epochs * STEPS_PER_EPOCH)
    print(
        f"{name}: a step takes {1e3 * step:.0f} ms and the hook {1e3 * hook:.2f} ms "
        f"({hook / step:.2%}). A mask update takes {1e3 * update:.0f} ms; with those, a run of "
        f"{schedule.epochs * STEPS_PER_EPOCH:,.0f} steps is {(hook + amortized) / step:.2%} longer."
    )


if __name__ == "__main__":
    # Denormal numbers would slow the steps down, and understate the hook's overhead.
    torch.set_flush_denormal(True)
    builders = {
        item.__name__.removeprefix("build_"): item
        for item in (build_demo, build_resnet50, build_distilbert)
    }
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or builders:
            measure_overhead(name, builders[name], Path(temporary))
