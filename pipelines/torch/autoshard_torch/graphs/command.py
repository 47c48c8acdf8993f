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

from autoshard_torch.graphs import models
from autoshard_torch.graphs.export import export_graph
from autoshard_torch.tasks import Record

NAME = "as-graph-torch"
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
SIZES = ("batch_size", "length", "image_size")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is no whole number of at least 1")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(NAME, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("model", help="torchvision:NAME, timm:NAME, transformers:NAME or package.module:function")
    add("-b", "--batch-size", "--batch_size", type=_count, metavar="N", help="samples (default 1)")
    add("--length", type=_count, metavar="N", help="tokens in a sample (default 128)")
    add("--image-size", "--image_size", type=_count, metavar="N", help="(default: the model's)")
    add("--optimizer", choices=OPTIMIZERS, help="a training step with it, in place of inference")
    add("--dtype", choices=DTYPES, help="of the weights and real inputs (default: as they are)")
    add("--device", help="where to profile, such as cuda:0 (default: where the inputs are)")
    add("-t", "--threads", type=_count, default=1, metavar="N", help="on a CPU (default 1)")
    add("-r", "--runs", type=_count, default=5, metavar="N", help="timed steps (default 5)")
    add("--seed", type=int, default=0, help="for random weights and inputs")
    add("--version", action="version", version=f"{NAME} (autoshard) 0.1.0")
    options = parser.parse_args()
    where, _, name = options.model.partition(":")
    if not where or not name:
        parser.error(f"{options.model} is neither LIBRARY:NAME nor package.module:function")
    for size in SIZES[1:]:
        if getattr(options, size) and models.LIBRARIES.get(where, size) != size:
            parser.error(f"--{size.replace('_', '-')} does not go with {where}'s models")
    if not 0 <= options.seed < 2**64:
        parser.error("--seed must be from 0 to 2^64-1")
    try:
        options.device = options.device and torch.device(options.device)
    except RuntimeError:
        parser.error(f"--device is {options.device}; it must be such as cpu, cuda or cuda:1")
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
    is_ready_made = options.model.partition(":")[0] in models.LIBRARIES
    return export_graph(
        example.module.to(device=options.device, dtype=dtype),
        args,
        kwargs,
        optimizer=OPTIMIZERS.get(options.optimizer),
        runs=options.runs,
        name=options.model.partition(":")[2],
        batch_size=options.batch_size or (models.DEFAULT_BATCH if is_ready_made else None),
    )


def main() -> None:
    options = _parse()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler chats on standard error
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if not isinstance(error, BrokenPipeError):
            sys.exit(f"{NAME}: cannot write the output: {error.strerror}")
