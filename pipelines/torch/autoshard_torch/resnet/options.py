"""Parses the options, in the spellings of both DeepReduce's trainer and tf_cnn_benchmarks."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence

from autoshard_torch._cli import COUNT, UNSIGNED, Parser, checked
from autoshard_torch.reducer import Reducer
from autoshard_torch.resnet.recipes import RECIPES, Schedule

NAME = "autoshard-resnet"

POSITIVE = checked(float, "a number above 0 and below 2^31", lambda x: 0 < x < 2**31)
NON_NEGATIVE = checked(float, "a number from 0 up", lambda x: 0 <= x < math.inf)
FRACTION = checked(float, "a number from 0 to below 1", lambda x: 0 <= x < 1)
SCHEDULE = checked(str, "LR;EPOCH;LR;... with increasing epochs", Schedule.parse)


def _parser() -> Parser:
    parser = Parser(
        NAME,
        "Trains a ResNet with compressed gradients, alone or under mpirun or torchrun.",
        epilog="- and _ are interchangeable in names. autoshard-resnet(7) lists the recipes.",
        separator="_",
    )

    add = parser.add
    add("-a --model --arch", tuple(RECIPES), "the network and its training recipe", "resnet20")
    add("--num_classes", COUNT, "the number of outputs (default: the data's classes)")
    add("--data_name", ("cifar10", "imagenet"), "the data set (default: the recipe's)")
    add("--data_dir --data", str, "the folder of images (default: synthetic images)")
    jitter = parser.add_mutually_exclusive_group()
    add("--distortions", None, "add colour jitter to ImageNet's augmentation", group=jitter)
    add("--nodistortions", None, "only crop and flip, which is the default", group=jitter)

    add("-b --batch_size", COUNT, "the micro-batch size on each rank", 256)
    add("--grads_accumulated", COUNT, "micro-batches whose gradients are summed in each step", 1)
    length = parser.add_mutually_exclusive_group()
    add("-e --num_epochs --epochs", POSITIVE, "epochs (default: the recipe's)", group=length)
    add("--num_batches", COUNT, "train for this many steps instead of by epochs", group=length)
    optimizers = ("momentum", "heavy_ball", "sgd")
    add("--optimizer", optimizers, "SGD with Nesterov, plain or no momentum (default: by recipe)")
    add("--momentum", FRACTION, "the momentum factor (default 0.9)")
    add("--weight_decay --wd", NON_NEGATIVE, "the L2 penalty", 1e-4)
    lr = parser.add_mutually_exclusive_group()
    add("--lr --learning_rate", NON_NEGATIVE, "base learning rate (default: by recipe)", group=lr)
    about = "replace the recipe's learning rate schedule"
    add("--piecewise_learning_rate_schedule", SCHEDULE, about, group=lr, metavar="LR;EPOCH;LR...")
    add("--seed", UNSIGNED, "the seed for weights, shuffling, augmentation and codecs", 0)

    add("--variable_update", ("horovod",), "update synchronously with mean gradients", "horovod")
    add("--grace_config", str, "the gradient compression, as in as-reduce(1)", "{}")
    add("--log_volume", None, "write a record of the bytes sent in each step")
    add("--log_time", None, "write a record of the times of each step")
    add("--micro_benchmark", None, "write a record for each encoded tensor of each step")
    add("-p --display_every --print_freq", COUNT, "steps between train records", 10)
    about = "steps between evaluations (default: the recipe's)"
    add("--eval_during_training_every_n_steps", COUNT, about)
    add("--num_eval_epochs", POSITIVE, "epochs of held-out images, over all ranks together", 1)

    saving = parser.add_mutually_exclusive_group()
    about = "save checkpoints here and resume them (default: with --data_dir, a new runs/NAME)"
    add("--train_dir --save_dir", str, about, group=saving)
    add("--no_save", None, "save no checkpoints", group=saving)
    about = "seconds between checkpoints (default 60, or 20 times as long as a save takes)"
    add("--save_seconds", NON_NEGATIVE, about)
    add("--load_checkpoint_path", str, "a file with the initial weights (default: random)")
    add("--summary_verbosity", UNSIGNED, "1 writes TensorBoard scalars to --train_dir (default 0)")
    about = "steps between TensorBoard scalars, or 0 for none (default: the recipe's)"
    add("--save_summaries_steps", UNSIGNED, about)
    add("--experiment_name", str, "the run's name, to which the time is added (default: the model)")
    add("--extra_wandb_tags", str, "comma-separated tags for the start record (default: none)")

    add("--device", ("auto", "cpu", "gpu"), "the device to train on; auto prefers GPUs", "auto")
    add("--threads", COUNT, "PyTorch's threads on each rank (default: its share of the cores)")
    add("-j --workers", UNSIGNED, "data loader processes (default 4 for ImageNet's files, else 0)")
    return parser


def saves(o: argparse.Namespace) -> bool:
    """Unasked, only a run on synthetic images keeps nothing, since its model is of no use."""
    return bool(o.train_dir or (o.data_dir is not None and not o.no_save))


def _unused_option_warnings(o: argparse.Namespace, reducer: Reducer) -> list[str]:
    """Returns a warning for each option that was given but has no effect."""
    jitter = "--distortions" if o.distortions else "--nodistortions" if o.nodistortions else ""
    has_image_files = o.data_name == "imagenet" and o.data_dir is not None
    cases = (
        (jitter and not has_image_files, jitter, "only ImageNet's files have colour jitter"),
        (o.momentum is not None and o.optimizer == "sgd", "--momentum", "sgd has none"),
        (o.save_seconds is not None and not saves(o), "--save_seconds", "nothing is saved"),
        (o.summary_verbosity and not o.train_dir, "--summary_verbosity", "there is no --train_dir"),
        (
            o.summary_verbosity and o.save_summaries_steps == 0,
            "--summary_verbosity",
            "--save_summaries_steps is 0",
        ),
        (
            o.save_summaries_steps and (o.summary_verbosity == 0 or not o.train_dir),
            "--save_summaries_steps",
            "summaries need --train_dir and --summary_verbosity 1",
        ),
    )
    unused = [f"{name} has no effect: {why}" for holds, name, why in cases if holds]
    return reducer.warnings + unused


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the options, with the recipe's defaults filled in, and the warnings to print."""
    parser = _parser()
    o = parser.read(arguments)
    recipe = RECIPES[o.model]
    if o.data_name not in (None, recipe.data_name):
        parser.error(f"{o.model} takes --data_name {recipe.data_name}, not {o.data_name}")
    if o.summary_verbosity not in (None, 0, 1):
        parser.error("--summary_verbosity must be 0 or 1: only scalars are written")
    try:
        reducer = Reducer(o.grace_config)
    except ValueError as error:
        parser.error(str(error))
    o.data_name = recipe.data_name
    messages = _unused_option_warnings(o, reducer)

    o.micro_benchmark |= reducer.micro_benchmark
    defaults = {
        "num_epochs": None if o.num_batches else recipe.num_epochs,
        "optimizer": recipe.optimizer,
        "momentum": 0.9,
        "lr": None if o.piecewise_learning_rate_schedule else recipe.lr,
        "eval_during_training_every_n_steps": recipe.eval_period,
        "summary_verbosity": int(bool(o.save_summaries_steps)),
        "save_summaries_steps": recipe.summary_period,
        "workers": 4 if o.data_name == "imagenet" and o.data_dir else 0,
    }
    vars(o).update({name: value for name, value in defaults.items() if vars(o)[name] is None})
    return o, messages
