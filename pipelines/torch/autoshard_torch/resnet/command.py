"""The entry point of autoshard-resnet, which turns exceptions into messages and exit statuses."""

from __future__ import annotations

import signal
import sys
import traceback
import warnings
from typing import NoReturn

import torch.distributed as dist

from autoshard_torch._cli import discard_stdout, exit_rank
from autoshard_torch.resnet import distributed
from autoshard_torch.resnet.options import NAME, parse
from autoshard_torch.resnet.training import Trainer


def _print_message(message: object) -> None:
    sys.stderr.write(f"{NAME}: {message}\n")


def _train() -> None:
    options, messages = parse(sys.argv[1:])
    # The hook would repeat the configuration's warnings.
    warnings.filterwarnings("ignore", module=r"autoshard_torch\.", category=UserWarning)
    rank_info = distributed.initialize(options.device, options.threads)
    trainer = Trainer(options, rank_info)
    if options.data_dir is None:
        messages.append("there is no --data_dir, so the images are synthetic")
    if trainer.folder and not options.train_dir:
        messages.append(f"there is no --train_dir, so checkpoints go to {trainer.folder}")
    if options.load_checkpoint_path and trainer.progress.iteration:
        messages.append("--load_checkpoint_path has no effect: --train_dir is resumed")
    for message in messages if rank_info.rank == 0 else ():
        _print_message(message)
    trainer.run()
    if options.micro_benchmark and not trainer.compression.latest.coded and rank_info.rank == 0:
        _print_message("--micro_benchmark had no effect: no tensor went through a codec")
    dist.destroy_process_group()


def _run() -> int:
    try:
        _train()
    except BrokenPipeError:
        discard_stdout()
    except (OSError, ValueError, dist.DistError) as error:
        path = getattr(error, "filename", None)
        _print_message(
            f"{path}: {error.strerror}" if path and isinstance(error, OSError) else error
        )
        discard_stdout()  # each record was flushed, unless that is what failed
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for a collective
    exit_rank(_run())
