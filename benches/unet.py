"""A U-Net like Wire-Cell's for regions of interest, with random weights."""

from __future__ import annotations

import torch
from torch import nn


def two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs, momentum=1.0), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    """With a width of 64 it has 13.4 million weights."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        levels = [3, width, 2 * width, 4 * width, 8 * width, 8 * width]
        self.downs = nn.ModuleList(map(two_convolutions, levels, levels[1:]))
        joined = [16 * width, 8 * width, 4 * width, 2 * width]
        self.ups = nn.ModuleList(
            map(two_convolutions, joined, [4 * width, 2 * width, width, width])
        )
        self.last = nn.Conv2d(width, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for level, down in enumerate(self.downs):
            x = down(nn.functional.max_pool2d(x, 2) if level > 0 else x)
            skips.append(x)
        skips.pop()
        for up in self.ups:
            skip = skips.pop()
            x = nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True)
            x = nn.functional.pad(x, [0, skip.size(3) - x.size(3), 0, skip.size(2) - x.size(2)])
            x = up(torch.cat([skip, x], 1))
        return torch.sigmoid(self.last(x))


def generated(width: int = 64) -> nn.Module:
    """Its norms are set on sparse noise, so that its values are of a trained network's size."""
    torch.manual_seed(0)
    model = UNet(width)
    with torch.no_grad():
        model(torch.rand(1, 3, 96, 96) * (torch.rand(1, 3, 96, 96) < 0.02))
    return model.eval()
