"""Names, plans and schedules for the small network, which need no PyTorch."""

from billhook.graph.parameter_names import ParameterName, ParameterNames
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes.schedule import Training, propose_schedule

SHAPES = {"0": (8, 3, 3, 3), "2": (16, 8, 3, 3), "4": (32, 64), "6": (4, 32)}
NAMES = ParameterNames(
    tuple(
        ParameterName(f"onnx::W_{module}", f"{module}.weight", shape, "likely", "")
        for module, shape in SHAPES.items()
    )
)


def make_plan_with_sparsities(*sparsities, pattern="unstructured", int8=()):
    return Plan(
        tuple(
            LayerPlan(parameter.layer, sparsity, pattern, "int8" if index in int8 else "float")
            for index, (parameter, sparsity) in enumerate(
                zip(NAMES.parameters, sparsities, strict=True)
            )
        )
    )


PLAN = make_plan_with_sparsities(0, 0.75, 0.9, 0.5)


def make_schedule(epochs=5, kind="cosine", **options):
    return propose_schedule(Training(90, 0.1, 0.001, kind, recipe_epochs=epochs, **options))
