"""Write the operator graph of a PyTorch module as a record, with profiled times and sizes."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import sys

import torch
from torch.utils import _pytree as pytree

from autoshard_torch._cli import COUNT, UNSIGNED, Parser, discard_stdout
from autoshard_torch._records import Record
from autoshard_torch.graphs import models
from autoshard_torch.graphs.export import export_graph

NAME = "as-graph-torch"
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
SIZES = ("batch_size", "length", "image_size")


def _parse() -> argparse.Namespace:
    parser = Parser(NAME, __doc__)
    parser.add_argument(
        "model", help="torchvision:NAME, timm:NAME, transformers:NAME or package.module:function"
    )
    add = parser.add
    add("-b --batch-size", COUNT, "the number of samples in the input (default 1)")
    add("--length", COUNT, "the sequence length in tokens (default 128)")
    add("--image-size", COUNT, "the side of an image in pixels (default: the model's own)")
    add("--optimizer", OPTIMIZERS, "profile training with this optimizer (default: inference)")
    add("--dtype", DTYPES, "convert weights and floating-point inputs (default: unchanged)")
    add("--device", str, "the device to profile on, such as cuda:0 (default: the inputs')")
    add("-t --threads", COUNT, "the number of CPU threads for PyTorch", 1)
    add("-r --runs", COUNT, "the number of timed steps, whose median is taken", 5)
    add("--seed", UNSIGNED, "the seed for random weights and inputs", 0)
    options = parser.read(sys.argv[1:])
    where, _, name = options.model.partition(":")
    if not where or not name:
        parser.error(f"{options.model} is neither LIBRARY:NAME nor package.module:function")
    for size in SIZES[1:]:
        if getattr(options, size) and models.LIBRARIES.get(where, size) != size:
            parser.error(f"--{size.replace('_', '-')} does not apply to {where}'s models")
    try:
        options.device = options.device and torch.device(options.device)
    except RuntimeError:
        parser.error(f"--device is {options.device}; give a device such as cpu, cuda or cuda:1")
    return options


def _export(options: argparse.Namespace) -> Record:
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    sizes = {size: getattr(options, size) for size in SIZES if getattr(options, size)}
    example, dtype = models.build(options.model, **sizes), DTYPES.get(options.dtype)
    args, kwargs = pytree.tree_map_only(
        torch.Tensor,
        lambda t: t.to(device=options.device, dtype=dtype if t.is_floating_point() else None),
        (example.args, example.kwargs),
    )
    is_from_library = options.model.partition(":")[0] in models.LIBRARIES
    return export_graph(
        example.module.to(device=options.device, dtype=dtype),
        args,
        kwargs,
        optimizer=OPTIMIZERS.get(options.optimizer),
        runs=options.runs,
        name=options.model.partition(":")[2],
        batch_size=options.batch_size or (models.DEFAULT_BATCH if is_from_library else None),
    )


def main() -> None:
    options = _parse()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences the profiler's log
    try:
        with contextlib.redirect_stdout(sys.stderr):  # models may print
            record = _export(options)
    except Exception as error:  # the user's code and torch.export raise all kinds
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        cause = str(error).strip().partition("\n")[0]
        sys.exit(f"{NAME}: {options.model}: {kind}{cause}")
    try:
        print(json.dumps(record, separators=(",", ":")), flush=True)
    except OSError as error:
        discard_stdout()
        if not isinstance(error, BrokenPipeError):
            sys.exit(f"{NAME}: cannot write the output: {error.strerror}")
