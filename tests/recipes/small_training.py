"""A small network and its training. The tests and SparseML's interpreter both run this file."""

import json
import sys
from pathlib import Path

import torch
from torch import nn

STEPS_PER_EPOCH = 7


def build_network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3),
        nn.Flatten(),
        nn.Linear(64, 32),
        nn.ReLU(),
        nn.Linear(32, 4),
    )


def create_sgd(network):
    return torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-3)


def compute_loss(network, step):
    generator = torch.Generator().manual_seed(step)
    inputs = torch.randn(8, 3, 6, 6, generator=generator)
    return nn.functional.cross_entropy(network(inputs), torch.arange(8) % 4)


def measure_sparsities(network):
    return {
        name: float((parameter == 0).float().mean())
        for name, parameter in network.named_parameters()
        if name.endswith("weight")
    }


def train(network, optimizer, steps):
    """Run the given steps, and return the hyperparameters and sparsities of each."""
    history = []
    for step in steps:
        optimizer.zero_grad()
        compute_loss(network, step).backward()
        optimizer.step()
        group = optimizer.param_groups[0]
        history.append(
            {
                "lr": group["lr"],
                "weight_decay": group["weight_decay"],
                **measure_sparsities(network),
            }
        )
    return history


def build_half_pruned_network():
    network = build_network()
    network[4].weight.data[:, ::2] = 0
    return network


def train_with_sparseml(recipe):
    from sparseml.pytorch.optim import ScheduledModifierManager

    network = build_half_pruned_network() if "transfer" in recipe else build_network()
    manager = ScheduledModifierManager.from_yaml(recipe)
    optimizer = manager.modify(network, create_sgd(network), STEPS_PER_EPOCH)
    history = train(network, optimizer, range(round(manager.max_epochs * STEPS_PER_EPOCH)))
    quantized = [
        name for name, module in network.named_modules() if hasattr(module, "weight_fake_quant")
    ]
    return {"history": history, "quantized": quantized}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for path in sys.argv[1:]:
        Path(f"{path}.json").write_text(json.dumps(train_with_sparseml(path)))
