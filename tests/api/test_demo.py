from pathlib import Path

import psutil
import yaml


def test_from_the_demo_to_a_recipe_over_rest_alone(server):
    project = f"projects/{server.post('projects/demo')['id']}"
    server.wait(server.get(f"{project}/profiles")[0])

    (model,) = server.get(f"{project}/models")
    layers = server.get(f"models/{model['id']}")["summary"]["layers"]
    (dataset,) = server.get(f"{project}/datasets")
    assert server.get(f"datasets/{dataset['id']}")["summary"]["score"]["value"] > 85

    plan = server.post(f"{project}/plans", {"sparsity": 0.7})
    assert [layer["id"] for layer in plan["plan"]["layers"]] == [layer["id"] for layer in layers]
    assert abs(plan["plan"]["predicted"]["sparsity"] - 0.7) < 0.005

    response = server.request("GET", f"plans/{plan['id']}/recipe")
    assert "recipe.yaml" in response.headers["Content-Disposition"]
    tags = {event.tag for event in yaml.parse(response.text) if getattr(event, "tag", None)}
    assert "!GMPruningModifier" in tags


def test_the_server_loads_neither_llvm_nor_onnx_runtime(server, project):
    assert server.get("system")["cpu"] == server.get("workers")[0]["cpu"]
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    server.post(f"plans/{plan['id']}/recipe/preview")

    libraries = {
        Path(mapping.path).name for mapping in psutil.Process(server.process.pid).memory_maps()
    }
    assert not [name for name in libraries if "llvm" in name.lower() or "onnxruntime" in name]
