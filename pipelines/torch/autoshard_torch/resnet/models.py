"""Defines ResNet-20, its pre-activation form, and ResNet-50 with the stride on the first 1x1."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.nn.functional import pad, relu


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.outputs, self.stride = width, stride

    def shortcut(self, x: torch.Tensor) -> torch.Tensor:
        """Subsamples the pixels and pads the channels with zeros on both sides. No weights."""
        side = (self.outputs - x.shape[1]) // 2
        return pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, side, side)) if side else x

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.shortcut(x))


class PreactivationBlock(Block):
    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__(inputs, width, stride)
        self.bn1 = nn.BatchNorm2d(inputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual: torch.Tensor = self.conv2(relu(self.bn2(self.conv1(relu(self.bn1(x))))))
        return residual + self.shortcut(x)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.outputs = outputs = 4 * width
        self.conv1, self.bn1 = _conv(inputs, width, 1, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut.extend([_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        narrow = relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))))
        return relu(self.bn3(self.conv3(narrow)) + self.shortcut(x))


def _network(
    stem: nn.Conv2d, block: type[Block | Bottleneck], depths: Sequence[int], classes: int
) -> nn.Sequential:
    """Each stage after the first halves the image and doubles the width."""
    channels = stem.out_channels
    layers = OrderedDict(conv=stem, bn=nn.BatchNorm2d(channels), relu=nn.ReLU())
    if block is Bottleneck:
        layers["pool"] = nn.MaxPool2d(3, 2, ceil_mode=True)  # pads the far edges, like TensorFlow
    layers["block"] = blocks = nn.Sequential()
    for stage, depth in enumerate(depths):
        for i in range(depth):
            layer = block(channels, stem.out_channels << stage, 2 if stage and not i else 1)
            blocks.append(layer)
            channels = layer.outputs
    if block is PreactivationBlock:
        layers.update(last_bn=nn.BatchNorm2d(channels), last_relu=nn.ReLU())
    layers.update(average=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    network = nn.Sequential(OrderedDict(layers, linear=nn.Linear(channels, classes)))
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
    return network


# Each takes the number of classes.
MODELS: dict[str, Callable[[int], nn.Sequential]] = {
    "resnet20": lambda n: _network(_conv(3, 16, 3), Block, (3, 3, 3), n),
    "resnet20_v2": lambda n: _network(_conv(3, 16, 3), PreactivationBlock, (3, 3, 3), n),
    "resnet50": lambda n: _network(_conv(3, 64, 7, 2), Bottleneck, (3, 4, 6, 3), n),
}
