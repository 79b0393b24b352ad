"""Count the names and shapes in a recipe that match parameters of the Hugging Face model.

python -m benchmarks.recipe_names [resnet50] [distilbert] [minilm]
"""

import sys
from collections import Counter
from pathlib import Path

import transformers
from huggingface_hub import hf_hub_download

from benchmarks.models import SST2_REPOSITORY, get_model_path
from billhook.graph.loading import load_model
from billhook.graph.parameter_names import restore_names
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes.export import render_recipe_yaml
from billhook.recipes.parser import parse_recipe

SOURCES = {
    "resnet50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50"),
    "distilbert": (transformers.AutoModelForSequenceClassification, SST2_REPOSITORY),
    "minilm": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
}


def check_names(name: str) -> None:
    model_class, repository = SOURCES[name]
    shapes = {
        key: tuple(value.shape)
        for key, value in model_class.from_pretrained(repository).named_parameters()
    }
    model = load_model(get_model_path(name))
    checkpoint = Path(hf_hub_download(repository, "model.safetensors"))

    def report_matches(source: str, names) -> list[str | None]:
        plan = Plan(tuple(LayerPlan(item.layer, 0.9) for item in names.parameters))
        written = parse_recipe(render_recipe_yaml(plan, names)).parameter_shapes
        match_count = sum(shapes.get(parameter) == shape for parameter, shape in written.items())
        certainties = dict(Counter(item.certainty for item in names.parameters))
        print(f"{name}, {source}: {match_count} of {len(plan.layers)} names match; {certainties}")
        return [item.name for item in names.parameters]

    from_graph = report_matches("from the graph", restore_names(model))
    report_matches("with the checkpoint", restore_names(model, checkpoint))
    for index, node in enumerate(model.graph):
        node.name = f"node{index}"
    for index, value in enumerate(list(model.graph.initializers.values())):
        value.name = f"tensor{index}"
    from_values = report_matches(
        "by the checkpoint's values alone", restore_names(model, checkpoint)
    )
    print(f"{name}: the graph and the values give equal names: {from_graph == from_values}")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for model_name in sys.argv[1:] or SOURCES:
        check_names(model_name)
