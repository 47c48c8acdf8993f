"""Each model's default hyperparameters and learning rate schedule."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """A piecewise constant learning rate, with a linear warmup."""

    rates: tuple[float, ...]
    epochs: tuple[float, ...]  # at which each rate after the first begins
    warmup_epochs: float = 0

    @classmethod
    def parse(cls, text: str) -> Schedule:
        """Parses "LR;EPOCH;LR;...", and raises ValueError if it is malformed."""
        numbers = tuple(map(float, text.split(";")))
        rates, epochs = numbers[::2], numbers[1::2]
        in_order = all(a < b for a, b in itertools.pairwise((0, *epochs, math.inf)))
        if len(rates) == len(epochs) or not in_order or not all(0 <= r < math.inf for r in rates):
            raise ValueError(text)
        return cls(rates, epochs)

    def at(self, epoch: float) -> float:
        rate = self.rates[sum(epoch >= boundary for boundary in self.epochs)]
        return rate * epoch / self.warmup_epochs if epoch < self.warmup_epochs else rate


@dataclass(frozen=True)
class Recipe:
    data_name: str
    num_epochs: int
    optimizer: str
    lr: float
    milestones: tuple[int, ...]  # epochs at which the learning rate is divided by 10
    eval_period: int | None  # steps; None is an epoch
    summary_period: int
    # TensorFlow's benchmark adds weight decay to the loss, so it is compressed with the gradient,
    # and exempts batch normalisation. PyTorch's optimizer decays everything, after the reduction.
    decays_in_loss: bool
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    lr_batch: int | None = None  # if set, the learning rate is lr * batch * ranks / lr_batch
    warmup_epochs: int = 0

    def schedule(self, lr: float, global_batch: int) -> Schedule:
        first = lr * global_batch / self.lr_batch if self.lr_batch else lr
        rates = tuple(first / 10**drop for drop in range(len(self.milestones) + 1))
        return Schedule(rates, self.milestones, self.warmup_epochs)


RECIPES = {
    "resnet20": Recipe(
        "cifar10",
        num_epochs=200,
        optimizer="heavy_ball",
        lr=0.1,
        milestones=(100, 150),
        eval_period=None,
        summary_period=10,
        decays_in_loss=False,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "resnet20_v2": Recipe(
        "cifar10",
        num_epochs=328,
        optimizer="momentum",
        lr=0.1,
        milestones=(163, 245),
        eval_period=200,
        summary_period=10,
        decays_in_loss=True,
    ),
    "resnet50": Recipe(
        "imagenet",
        num_epochs=90,
        optimizer="momentum",
        lr=0.128,
        milestones=(30, 60, 80),
        eval_period=625,
        summary_period=100,
        decays_in_loss=True,
        lr_batch=256,
        warmup_epochs=5,
    ),
}
