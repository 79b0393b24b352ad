"""The demo's network, data and training loop, shared by the examples beside this file."""

import gzip
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

# Where Debian's dataset-fashion-mnist puts the four original files.
DATA_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZE = 128


def read_split(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images, scaled to 0..1, and the labels of "train" or "t10k"."""

    def read_array(kind: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((DATA_DIRECTORY / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read_array("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return torch.from_numpy(images), torch.from_numpy(read_array("labels-idx1", 8).astype(np.int64))


def build_network() -> nn.Module:
    def build_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU()))

    layers = OrderedDict(
        stem=build_block(1, 64, stride=2),
        block1=build_block(64, 96),
        block2=build_block(96, 96),
        pool=nn.MaxPool2d(2),
        block3=build_block(96, 160),
        block4=build_block(160, 160),
        average=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Linear(160, 10),
    )
    return nn.Sequential(layers).to(memory_format=torch.channels_last)


def train_epoch(network, optimizer, images, labels, scheduler=None, hook=None) -> None:
    """Train on each image once. With a recipe's `hook`, the loss includes distillation."""
    network.train()
    for batch in torch.randperm(len(images)).split(BATCH_SIZE):
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            logits = network(images[batch].contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(logits.float(), labels[batch])
        (hook.distill(loss) if hook else loss).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


@torch.no_grad()
def measure_accuracy(network, images, labels) -> float:
    network.eval()
    predictions = torch.cat([network(batch).argmax(1) for batch in images.split(250)])
    return (predictions == labels).float().mean().item()


def export_network(network, path: Path) -> None:
    program = torch.onnx.export(
        network.eval().to(memory_format=torch.contiguous_format),
        (torch.zeros(2, 1, 28, 28),),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        dynamo=True,
        verbose=False,
    )
    # Stack traces would put local paths into the file.
    for node in program.model.graph:
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    program.save(path, external_data=False)
