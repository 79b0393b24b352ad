"""Fine-tune the demo to 90% sparsity and int8, with distillation, then upload and benchmark it.

It needs a running `billhook serve`, PyTorch, requests and Debian's dataset-fashion-mnist:

BILLHOOK_TOKEN=... python -m examples.fine_tune_demo --out fine-tuned
"""

import copy
import math
from pathlib import Path

import click
import numpy as np
import onnx
import requests
import torch

from billhook import demo
from billhook.recipes.hook import attach_recipe
from billhook.runtime import compile_model
from examples import fashion
from examples.train_demo import SAMPLE_COUNT


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        self.url, self.headers = url, {"Authorization": f"Bearer {token}"}

    def send_request(self, method: str, path: str, **options):
        response = requests.request(
            method, f"{self.url}/api/{path}", headers=self.headers, **options
        )
        if not response.ok:
            raise click.ClickException(f"{method} {path}: {response.text}")
        return (
            response.json()
            if response.headers["Content-Type"] == "application/json"
            else response.text
        )

    def wait_for_jobs(self, project: str) -> None:
        while jobs := self.send_request(
            "GET", "jobs", params={"project_id": project, "active": "true"}
        ):
            job = self.send_request("GET", f"jobs/{jobs[-1]['id']}", params={"wait": 60})
            if job["state"] in ("failed", "cancelled"):
                raise click.ClickException(f"A job did not succeed: {job}")


def download_recipe(client: ApiClient, project: str, sparsity: float, epochs: int) -> str:
    # By default the planner prunes the early layers least, though they take most of the time.
    # Training recovers their loss, so only the small first and last layers are excluded.
    exclusions = [
        {"layer": name, "exclude": True} for name in ("stem.conv.weight", "classifier.weight")
    ]
    goal = {
        "kind": "sparsity",
        "value": sparsity,
        "min_sparsity": sparsity,
        "overrides": exclusions,
    }
    plan = client.send_request("POST", f"projects/{project}/plans", json={"goal": goal})
    training = {
        "initial_learning_rate": 0.1,
        "recipe_epochs": epochs,
        "quantize": True,
        "distill": True,
    }
    schedule = client.send_request("POST", "schedules/propose", json=training)
    edit = {"revision": plan["revision"], "schedule": schedule}
    client.send_request("PATCH", f"plans/{plan['id']}", json=edit)
    return client.send_request("GET", f"plans/{plan['id']}/recipe")


@torch.no_grad()
def load_demo_network(images: torch.Tensor) -> torch.nn.Module:
    """You would load your own checkpoint. The demo ships only as ONNX, with its batch norms folded
    into its convolutions, so this sets up batch norms that leave those results as they are."""
    initializers = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(demo.MODEL_PATH).graph.initializer
    }
    network = fashion.build_network().eval()
    network.load_state_dict(initializers, strict=False)
    for name, block in network.named_children():
        if hasattr(block, "norm"):
            variance, mean = torch.var_mean(block.conv(images), dim=(0, 2, 3))
            block.norm.running_mean.copy_(mean)
            block.norm.running_var.copy_(variance)
            block.norm.weight.copy_((variance + block.norm.eps).sqrt())
            block.norm.bias.copy_(mean + initializers[f"{name}.conv.weight_bias"])
        images = block(images)
    return network


def fine_tune(recipe: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    images, labels = fashion.read_split("train")
    network = load_demo_network(images[:1000])
    optimizer = torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=5e-4)

    steps_per_epoch = math.ceil(len(images) / fashion.BATCH_SIZE)
    hook = attach_recipe(
        recipe, network, optimizer, steps_per_epoch, teacher=copy.deepcopy(network)
    )
    for epoch in range(math.ceil(hook.epochs)):
        fashion.train_epoch(network, optimizer, images, labels, hook=hook)
        print(f"Epoch {epoch + 1}: the pruned layers are {hook.sparsity():.1%} sparse", flush=True)
    hook.detach()
    return network


def measure_engine_accuracy(model: Path) -> float:
    """Return the accuracy in percent, on the test images that the profiles did not use."""
    images, labels = (item[SAMPLE_COUNT:].numpy() for item in fashion.read_split("t10k"))
    engine = compile_model(model)
    logits = np.concatenate([engine.run([batch])[0] for batch in np.split(images, 250)])
    return 100 * float((logits.argmax(1) == labels).mean())


def upload_and_benchmark(client: ApiClient, project: str, model: Path) -> None:
    files = {"files": (model.name, model.read_bytes())}
    uploaded = client.send_request("POST", f"projects/{project}/models", files=files)
    client.wait_for_jobs(project)
    benchmark = client.send_request("POST", f"projects/{project}/benchmarks", json={})
    client.wait_for_jobs(project)

    totals = client.send_request("GET", f"models/{uploaded['id']}")["summary"]["totals"]
    timings = client.send_request("GET", f"benchmarks/{benchmark['id']}")["result"]["timings"]
    ms = {(item["model"], item["engine"]): item["latency"]["median_ms"] for item in timings}
    before, after = ms[demo.MODEL_PATH.name, "onnxruntime"], ms[model.name, "billhook"]
    print(f"Sparsity: {totals['zero_weights'] / totals['prunable_elements']:.1%}")
    accuracy, original_accuracy = map(measure_engine_accuracy, (model, demo.MODEL_PATH))
    print(f"Accuracy: {accuracy:.2f}, from {original_accuracy:.2f}")
    print(f"Time: {after:.3f} ms, from {before:.3f} ms in ONNX Runtime: {before / after:.2f} times")


@click.command(help=__doc__)
@click.option(
    "--out", "output_directory", required=True, type=click.Path(file_okay=False, path_type=Path)
)
@click.option("--url", envvar="BILLHOOK_URL", default="http://127.0.0.1:5543", show_default=True)
@click.option(
    "--token", envvar="BILLHOOK_TOKEN", required=True, help="From the link `serve` prints."
)
@click.option("--sparsity", default=0.9, show_default=True)
@click.option("--epochs", default=2, show_default=True)
@click.option("--reuse", is_flag=True, help="Skip the training if its result is already in --out.")
def main(
    output_directory: Path, url: str, token: str, sparsity: float, epochs: int, reuse: bool
) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    recipe, pruned = output_directory / "recipe.yaml", output_directory / "pruned.onnx"
    client = ApiClient(url, token)
    project = client.send_request("POST", "projects/demo")["id"]
    client.wait_for_jobs(project)
    if not (reuse and pruned.exists()):
        recipe.write_text(download_recipe(client, project, sparsity, epochs))
        fashion.export_network(fine_tune(recipe), pruned)
    upload_and_benchmark(client, project, pruned)


if __name__ == "__main__":
    main()
