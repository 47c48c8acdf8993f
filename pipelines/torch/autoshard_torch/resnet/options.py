"""The command line, in the spellings of both the PyTorch trainer and tf_cnn_benchmarks."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence

from autoshard_torch._commands import COUNT, WHOLE, Parser, checked
from autoshard_torch.reducer import Reducer
from autoshard_torch.resnet.recipes import RECIPES, Schedule

NAME = "autoshard-resnet"

POSITIVE = checked(float, "a number above 0 and below 2^31", lambda x: 0 < x < 2**31)
AMOUNT = checked(float, "a number from 0 up", lambda x: 0 <= x < math.inf)
SHARE = checked(float, "a number from 0 to below 1", lambda x: 0 <= x < 1)
PIECES = checked(str, "rate;epoch;rate and so on, with rising epochs", Schedule.parse)


def _parser() -> Parser:
    parser = Parser(
        NAME,
        "Trains a ResNet with compressed gradients, alone or under mpirun or torchrun.",
        epilog="- and _ are alike in names. autoshard-resnet(7) has each model's own defaults.",
        joiner="_",
    )

    add = parser.add
    add("-a --model --arch", tuple(RECIPES), "the network, with its recipe", "resnet20")
    add("--num_classes", COUNT, "outputs, if more than the data's classes")
    add("--data_name", ("cifar10", "imagenet"), "the kind of images")
    add("--data_dir --data", str, "their folder; without one they are generated")
    colours = parser.add_mutually_exclusive_group()
    add("--distortions", None, "jitter ImageNet's colours", to=colours)
    add("--nodistortions", None, "do not; crops and flips stay", to=colours)

    add("-b --batch_size", COUNT, "images for each rank and pass", 256)
    add("--grads_accumulated", COUNT, "passes whose gradients are summed for a step", 1)
    length = parser.add_mutually_exclusive_group()
    add("-e --num_epochs --epochs", POSITIVE, "the run's length in epochs", to=length)
    add("--num_batches", COUNT, "the run's length in steps", to=length)
    add("--optimizer", ("momentum", "heavy_ball", "sgd"), "Nesterov's momentum, plain, or none")
    add("--momentum", SHARE, "the share of the last update that is kept (default 0.9)")
    add("--weight_decay --wd", AMOUNT, "the L2 penalty", 1e-4)
    rate = parser.add_mutually_exclusive_group()
    add("--lr --learning_rate", AMOUNT, "the base of the model's own schedule", to=rate)
    add("--piecewise_learning_rate_schedule", PIECES, "rate;epoch;rate...", to=rate, word="TEXT")
    add("--seed", WHOLE, "for weights, the order of images, crops and codecs", 0)

    add("--variable_update", ("horovod",), "synchronous, with averaged gradients", "horovod")
    add("--grace_config", str, "how gradients are compressed; see as-reduce(1)", "{}")
    add("--log_volume", None, "report each step's bytes")
    add("--log_time", None, "report each step's times")
    add("--micro_benchmark", None, "report each coded tensor of each step")
    add("-p --display_every --print_freq", COUNT, "steps between train records", 10)
    add("--eval_during_training_every_n_steps", COUNT, "steps between evaluations")
    add("--num_eval_epochs", POSITIVE, "passes over the held-out images, by all ranks together", 1)

    add("--train_dir --save_dir", str, "where checkpoints are saved, and resumed from")
    add("--load_checkpoint_path", str, "a checkpoint or state dict with the first weights")
    add("--summary_verbosity", WHOLE, "1 writes scalars for TensorBoard into --train_dir")
    add("--save_summaries_steps", WHOLE, "steps between those scalars; 0 is never")
    add("--experiment_name", str, "the run's name, before the time (default: the model)")
    add("--extra_wandb_tags", str, "comma-separated labels for the first record")

    add("--device", ("auto", "cpu", "gpu"), "what computes", "auto")
    add("--threads", COUNT, "PyTorch's threads for each rank (default: its share of the cores)")
    add("-j --workers", WHOLE, "processes that read for each rank (default 4 for ImageNet's files)")
    return parser


def _idle(o: argparse.Namespace, reducer: Reducer) -> list[str]:
    """A notice for each option that was given, and has nothing to act on."""
    colours = "--distortions" if o.distortions else "--nodistortions" if o.nodistortions else ""
    has_photographs = o.data_name == "imagenet" and o.data_dir is not None
    cases = (
        (colours and not has_photographs, colours, "only ImageNet's files have colour jitter"),
        (o.momentum is not None and o.optimizer == "sgd", "--momentum", "sgd has none"),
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
    idle = [f"{name} has nothing to act on: {why}" for holds, name, why in cases if holds]
    return reducer.notices + idle


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options, with the model's defaults filled in, and notices for the user."""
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
    notices = _idle(o, reducer)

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
    return o, notices
