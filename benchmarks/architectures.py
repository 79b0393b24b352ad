"""Convolutional architectures that no library of ours provides. Their weights are random."""

import itertools

import torch
from torch import nn


def build_conv(
    input_channels: int, output_channels: int, kernel_size: int = 1, stride: int = 1
) -> nn.Module:
    """Return a convolution with "same" padding, followed by SiLU."""
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2), nn.SiLU()
    )


class SplitBlock(nn.Module):
    """Splits the channels, chains bottlenecks on one half, and concatenates every result."""

    def __init__(self, input_channels: int, output_channels: int, depth: int = 1) -> None:
        super().__init__()
        half = output_channels // 2
        self.first, self.last = (
            build_conv(input_channels, output_channels),
            build_conv((2 + depth) * half, output_channels),
        )
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(build_conv(half, half, 3), build_conv(half, half, 3))
            for _ in range(depth)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            parts.append(parts[-1] + bottleneck(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of YOLO-nano size, with random weights. Output: [1, 84, 8400]."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            build_conv(3, 16, 3, 2), build_conv(16, 32, 3, 2), SplitBlock(32, 32)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(build_conv(width // 2, width, 3, 2), SplitBlock(width, width, depth))
            for width, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.reduce, self.merge = build_conv(256, 128), build_conv(512, 256)
        self.up = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.strided = nn.ModuleList([build_conv(64, 64, 3, 2), build_conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitBlock(192, 128), SplitBlock(384, 256)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(build_conv(c, n, 3), build_conv(n, n, 3), nn.Conv2d(n, n, 1))
                for c in (64, 128, 256)
            )
            for n in (64, 80)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.reduce(levels[3])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        pyramid = [self.merge(torch.cat(pooled, 1))]
        for block, skip in zip(self.up, (levels[2], levels[1]), strict=True):
            enlarged = nn.functional.interpolate(pyramid[-1], scale_factor=2.0)
            pyramid.append(block(torch.cat([enlarged, skip], 1)))
        features = [pyramid[2]]
        for strided, block, skip in zip(self.strided, self.down, pyramid[1::-1], strict=True):
            features.append(block(torch.cat([strided(features[-1]), skip], 1)))
        boxes, classes = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, features, strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        distances = (boxes.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([distances, classes.sigmoid()], 1)


class UNet(nn.Module):
    """A U-Net of four levels from 32 channels up, with transposed convolutions in the decoder."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, 32, 64, 128, 256]
        self.encoder = nn.ModuleList(self.build_block(*pair) for pair in itertools.pairwise(widths))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in (128, 64, 32))
        self.decoder = nn.ModuleList(self.build_block(2 * w, w) for w in (128, 64, 32))
        self.head = nn.Conv2d(32, 2, 1)

    @staticmethod
    def build_block(input_channels: int, output_channels: int) -> nn.Module:
        """Return two 3x3 convolutions, each followed by ReLU."""
        first, second = (
            nn.Conv2d(width, output_channels, 3, padding=1)
            for width in (input_channels, output_channels)
        )
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for level, block in enumerate(self.encoder):
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if level else x))
        for upsample, block, skip in zip(self.upsamplers, self.decoder, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, upsample(x)], 1))
        return self.head(x)
