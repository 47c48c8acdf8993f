"""Builds a module and example inputs from a model name on the command line."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from transformers import PretrainedConfig

DEFAULT_BATCH, DEFAULT_LENGTH = 1, 128
# For each library, the option that sets the size of one sample.
LIBRARIES = {"torchvision": "image_size", "timm": "image_size", "transformers": "length"}


@dataclass
class Example:
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


def _torchvision(name: str, batch_size: int, image_size: int | None = None) -> Example:
    from torchvision import models

    if name not in models.list_models(models):
        raise ValueError(f"torchvision has no image classifier called {name}")
    size = image_size or next(iter(models.get_model_weights(name))).transforms().crop_size[0]
    # These two warn unless init_weights is given, and their own initialization takes seconds.
    options = {"init_weights": False} if name in ("inception_v3", "googlenet") else {}
    return Example(models.get_model(name, **options), (torch.randn(batch_size, 3, size, size),))


def _timm(name: str, batch_size: int, image_size: int | None = None) -> Example:
    import timm

    module = timm.create_model(name)
    channels, *shape = module.pretrained_cfg["input_size"]
    shape = [image_size] * 2 if image_size else shape
    return Example(module, (torch.randn(batch_size, channels, *shape),))


def _auto_class(config: PretrainedConfig) -> str:
    """Returns the name of the class that gives the model its usual head."""
    import transformers

    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return "AutoModelForMaskedLM"
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return "AutoModelForCausalLM"
    return "AutoModel"


def _transformers(name: str, batch_size: int, length: int = DEFAULT_LENGTH) -> Example:
    """`name` is a model type, which gets its default configuration, or a folder or repository."""
    import transformers

    if name in transformers.CONFIG_MAPPING and not Path(name).exists():
        config = transformers.AutoConfig.for_model(name)
    else:
        config = transformers.AutoConfig.from_pretrained(name)
    config.use_cache = False
    if config.architectures:
        module = getattr(transformers, config.architectures[0])(config)
    else:
        module = getattr(transformers, _auto_class(config)).from_config(config)
    if module.main_input_name != "input_ids":
        raise ValueError(f"it takes {module.main_input_name}; name a function that builds it")
    if 0 < (most := getattr(config, "max_position_embeddings", None) or 0) < length:  # -1: no limit
        raise ValueError(f"--length is {length}, but it has only {most} positions")
    ids = torch.randint(config.get_text_config().vocab_size, (batch_size, length))
    kwargs = {"decoder_input_ids": ids.clone()} if config.is_encoder_decoder else {}
    return Example(module, (ids,), kwargs)


def _from_function(where: str, name: str, sizes: Mapping[str, int]) -> Example:
    sys.path.insert(0, str(Path.cwd()))  # as python -m does
    made = getattr(importlib.import_module(where), name)(**sizes)
    if not (
        isinstance(made, tuple) and len(made) in (2, 3) and isinstance(made[0], torch.nn.Module)
    ):
        raise ValueError("it must return (module, args) or (module, args, kwargs)")
    module, args, *kwargs = made
    return Example(module, (args,) if isinstance(args, torch.Tensor) else tuple(args), *kwargs)


def build(source: str, **sizes: int) -> Example:
    """`source` is LIBRARY:NAME, with random weights, or package.module:function."""
    where, _, name = source.partition(":")
    if where not in LIBRARIES:
        return _from_function(where, name, sizes)
    builders: dict[str, Any] = {
        "torchvision": _torchvision,
        "timm": _timm,
        "transformers": _transformers,
    }
    example: Example = builders[where](name, **{"batch_size": DEFAULT_BATCH, **sizes})
    return example
