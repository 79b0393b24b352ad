"""Train the demo's network on Fashion-MNIST and write it with its samples.

python -m examples.train_demo engine/billhook/demo
"""

import math
from pathlib import Path

import click
import numpy as np
import torch

from examples import fashion

SAMPLE_COUNT = 2000


@click.command(help=__doc__)
@click.argument("output_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--epochs", default=4, show_default=True)
@click.option("--checkpoint", type=click.Path(path_type=Path), help="Also save PyTorch's weights.")
def main(output_directory: Path, epochs: int, checkpoint: Path | None) -> None:
    torch.manual_seed(0)
    images, labels = fashion.read_split("train")
    network = fashion.build_network()
    optimizer = torch.optim.SGD(
        network.parameters(), lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4
    )
    steps = epochs * math.ceil(len(images) / fashion.BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.1, total_steps=steps, pct_start=0.15, cycle_momentum=False
    )
    for epoch in range(epochs):
        fashion.train_epoch(network, optimizer, images, labels, scheduler)
        print(f"Epoch {epoch + 1} of {epochs} done", flush=True)
    if checkpoint:
        torch.save(network.state_dict(), checkpoint)

    images, labels = fashion.read_split("t10k")
    print(f"Accuracy on the test images: {fashion.measure_accuracy(network, images, labels):.2%}")
    fashion.export_network(network, output_directory / "model.onnx")
    np.savez_compressed(
        output_directory / "samples.npz",
        image=images[:SAMPLE_COUNT].numpy(),
        labels=labels[:SAMPLE_COUNT].numpy(),
    )


if __name__ == "__main__":
    main()
