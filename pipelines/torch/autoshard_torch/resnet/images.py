"""Reads or generates labelled images, and batches them: CIFAR-10, ImageNet folders or synthetic."""

from __future__ import annotations

import functools
import json
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.nn.functional import pad
from torch.utils.data import Dataset

CIFAR_RECORD = 1 + 3 * 32 * 32
SUFFIXES = (".jpeg", ".jpg", ".png")
SHAPES = {"cifar10": (32, 10, 50_000), "imagenet": (224, 1000, 1_281_167)}  # side, classes, images


class Images(Protocol):
    def __len__(self) -> int: ...

    def get(self, index: int, rng: random.Random | None) -> tuple[torch.Tensor, int]:
        """Returns uint8 pixels as [3, side, side], and the label. `rng` turns on augmentation."""


@dataclass
class Data:
    train: Images
    held_out: Images
    classes: int


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise ValueError("PNG and JPEG files need Pillow: pip install pillow") from None
    return Image


def _read_image(path: Path) -> Any:
    try:
        with _pillow().open(path) as image:
            return image.convert("RGB")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None


def _pixels(image: Any) -> torch.Tensor:
    flat = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
    return flat.view(image.height, image.width, 3)


@dataclass
class Cifar:
    records: torch.Tensor  # as in the binary files: a label, and a plane for each colour

    def __len__(self) -> int:
        return len(self.records)

    def get(self, index: int, rng: random.Random | None) -> tuple[torch.Tensor, int]:
        image = self.records[index, 1:].view(3, 32, 32)
        if rng:
            top, left = rng.randint(0, 8), rng.randint(0, 8)
            image = pad(image, (4, 4, 4, 4))[:, top : top + 32, left : left + 32]
        return image, int(self.records[index, 0])


def _read_records(path: Path) -> torch.Tensor:
    data = bytearray(path.read_bytes())
    if not data or len(data) % CIFAR_RECORD:
        raise ValueError(f"{path}: {len(data)} bytes are not whole images of {CIFAR_RECORD}")
    records = torch.frombuffer(data, dtype=torch.uint8).view(-1, CIFAR_RECORD)
    if (label := int(records[:, 0].max())) > 9:
        raise ValueError(f"{path}: it has the label {label}, and CIFAR-10's are 0 to 9")
    return records


def _read_sheets(folder: Path) -> torch.Tensor:
    """Reads numbered PNG files that hold one image per row, and the list of their labels."""
    sheets: list[torch.Tensor] = []
    while (path := folder / f"cifar10_batch_{len(sheets)}.png").exists():
        sheet = _pixels(_read_image(path))
        if sheet.shape[1] != 32 * 32:
            raise ValueError(f"{path}: it is {sheet.shape[1]} pixels wide, not 1024")
        sheets.append(sheet.transpose(1, 2).flatten(1))
    images = torch.cat(sheets)
    path = next(folder.glob("train_labels.json"), folder / "train_lables.json")  # as published
    try:
        labels = json.loads(path.read_bytes())[: len(images)]
        is_valid = len(labels) == len(images) and all(label in range(10) for label in labels)
    except (ValueError, TypeError, KeyError):
        is_valid = False
    if not is_valid:
        raise ValueError(f"{path}: it is not a list of at least {len(images)} labels from 0 to 9")
    return torch.cat([torch.tensor(labels, dtype=torch.uint8)[:, None], images], dim=1)


def _read_cifar(folder: Path) -> Data:
    folder = next(folder.glob("cifar-10-batches-bin"), folder)
    test = folder / "test_batch.bin"
    if files := sorted(set(folder.glob("*.bin")) - {test}):
        records = torch.cat([_read_records(path) for path in files])
    elif (folder / "cifar10_batch_0.png").exists():
        records = _read_sheets(folder)
    else:
        raise ValueError(f"{folder}: it has neither data_batch_1.bin nor cifar10_batch_0.png")
    if test.exists():
        return Data(Cifar(records), Cifar(_read_records(test)), 10)
    split = len(records) * 9 // 10
    return Data(Cifar(records[:split]), Cifar(records[split:]), 10)


def _random_box(width: int, height: int, rng: random.Random) -> tuple[float, ...]:
    """Returns a random crop with at least 5% of the area and an aspect from 3:4 to 4:3.

    If 100 draws find none, it returns the whole image.
    """
    for _ in range(100):
        area, aspect = rng.uniform(0.05, 1) * width * height, rng.uniform(3 / 4, 4 / 3)
        wide, high = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if wide <= width and high <= height:
            left, top = rng.uniform(0, width - wide), rng.uniform(0, height - high)
            return left, top, min(left + wide, width), min(top + high, height)
    return 0, 0, width, height


def _color_jitter(image: torch.Tensor, rng: random.Random) -> torch.Tensor:
    """Changes the brightness, saturation, hue and contrast of a channels-last image."""
    x = image.float() + rng.uniform(-32, 32)
    grey = x.mean(2, keepdim=True)
    colour, turn = (x - grey) * rng.uniform(0.5, 1.5), rng.uniform(-0.2, 0.2) * 2 * math.pi
    across = (colour.roll(1, 2) - colour.roll(-1, 2)) / math.sqrt(3)  # a quarter turn about grey
    x = grey + math.cos(turn) * colour + math.sin(turn) * across
    mean = x.mean((0, 1))
    return (mean + (x - mean) * rng.uniform(0.5, 1.5)).clamp(0, 255).round().byte()


@dataclass
class ImageFolder:
    files: Sequence[tuple[str, int]]
    jitter: bool = False

    def __len__(self) -> int:
        return len(self.files)

    def get(self, index: int, rng: random.Random | None) -> tuple[torch.Tensor, int]:
        path, label = self.files[index]
        picture = _read_image(Path(path))
        width, height = picture.size
        half = min(width, height) * 224 / 256 / 2
        middle = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
        box = _random_box(width, height, rng) if rng else middle
        image = _pixels(picture.resize((224, 224), _pillow().Resampling.BILINEAR, box))
        if rng and self.jitter:
            image = _color_jitter(image, rng)
        return image.permute(2, 0, 1), label


def _list_classes(folder: Path) -> dict[str, list[str]]:
    classes = {
        path.name: sorted(str(f) for f in path.iterdir() if f.suffix.lower() in SUFFIXES)
        for path in sorted(folder.iterdir())
        if path.is_dir() and not path.name.startswith(".")
    }
    if not any(classes.values()):
        raise ValueError(f"{folder}: it has no folders of JPEG or PNG files, one for each class")
    return classes


def _read_image_folder(folder: Path, jitter: bool) -> Data:
    _pillow()
    has_splits = (folder / "train").is_dir()
    classes = _list_classes(folder / "train" if has_splits else folder)
    labels = {name: label for label, name in enumerate(classes)}
    train = [(path, labels[name]) for name, paths in classes.items() for path in paths]
    if has_splits and (parts := [p for p in (folder / "val", folder / "validation") if p.is_dir()]):
        classes = _list_classes(parts[0])
        if unknown := sorted(classes.keys() - labels.keys()):
            raise ValueError(f"{parts[0] / unknown[0]}: {folder / 'train'} has no such class")
        held_out = [(path, labels[name]) for name, paths in classes.items() for path in paths]
    else:
        held_out = train[::10]
        del train[::10]
    random.Random(0).shuffle(held_out)  # so that any prefix mixes the classes
    return Data(ImageFolder(train, jitter), ImageFolder(held_out), len(labels))


@dataclass
class Synthetic:
    """Noise on top of a coarse pattern for each class, so that there is something to learn."""

    side: int
    classes: int
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def get(self, index: int, rng: random.Random | None) -> tuple[torch.Tensor, int]:
        def draw(seed: int, *shape: int) -> torch.Tensor:
            generator = torch.Generator().manual_seed(seed)
            return torch.randint(128, shape, generator=generator, dtype=torch.uint8)

        number = self.numbers[index]
        label = number % self.classes
        stripes = draw(label, 3, 4, 1).repeat_interleave(self.side // 4, dim=1)
        return stripes + draw(self.classes + number, 3, self.side, self.side), label


def read(name: str, folder: Path, jitter: bool) -> Data:
    if not folder.is_dir():
        raise ValueError(f"{folder}: there is no such folder")
    data = _read_cifar(folder) if name == "cifar10" else _read_image_folder(folder, jitter)
    if not data.train:
        raise ValueError(f"{folder}: one image is too few to train on and hold some out")
    return data


def generate(name: str, held_out: int) -> Data:
    side, classes, count = SHAPES[name]
    parts = range(count), range(count, count + held_out)
    return Data(Synthetic(side, classes, parts[0]), Synthetic(side, classes, parts[1]), classes)


@functools.lru_cache(maxsize=2)
def _permutation(count: int, seed: int, epoch: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(random.Random(f"{seed} {epoch}").getrandbits(63))
    return torch.randperm(count, generator=generator)


@dataclass
class Batches(Dataset[tuple[torch.Tensor, torch.Tensor] | ValueError]):
    """A DataLoader's data set, whose items are batches from an endless stream of epochs.

    With a seed, epochs are shuffled and images are cropped and flipped. All of that depends only on
    the position in the stream, so a run resumes exactly, with any number of workers.
    """

    images: Images
    starts: range  # the batches' first positions; no batch extends past starts.stop
    size: int
    seed: int | None = None

    def __len__(self) -> int:
        return len(self.starts)

    def _get(self, position: int) -> tuple[torch.Tensor, int]:
        epoch, index = divmod(position, len(self.images))
        if self.seed is None:
            return self.images.get(index, None)
        rng = random.Random(self.seed << 64 | position)
        image, label = self.images.get(
            int(_permutation(len(self.images), self.seed, epoch)[index]), rng
        )
        return image.flip(2) if rng.random() < 0.5 else image, label

    def __getitem__(self, number: int) -> tuple[torch.Tensor, torch.Tensor] | ValueError:
        """Returns an error instead of raising it, which a worker would bury in a traceback."""
        start = self.starts[number]
        positions = range(start, min(start + self.size, self.starts.stop))
        try:
            images, labels = zip(*map(self._get, positions), strict=True)
        except ValueError as error:
            return error
        return torch.stack(images), torch.tensor(labels)
