"""The command: options, the run, and an exit status."""

from __future__ import annotations

import signal
import sys
import traceback
import warnings
from typing import NoReturn

import torch.distributed as dist

from autoshard_torch._commands import abandon_output, end_rank
from autoshard_torch.resnet import ranks
from autoshard_torch.resnet.options import NAME, parse
from autoshard_torch.resnet.training import Training


def _tell(message: object) -> None:
    sys.stderr.write(f"{NAME}: {message}\n")


def _train() -> None:
    options, notices = parse(sys.argv[1:])
    # The hook would give the configuration's notices again.
    warnings.filterwarnings("ignore", module=r"autoshard_torch\.", category=UserWarning)
    place = ranks.join(options.device, options.threads)
    training = Training(options, place)
    if options.data_dir is None:
        notices.append("there is no --data_dir, so the images are synthetic")
    if options.load_checkpoint_path and training.progress.iteration:
        notices.append("--load_checkpoint_path has nothing to act on: --train_dir is resumed")
    for notice in notices if place.rank == 0 else ():
        _tell(notice)
    training.run()
    if options.micro_benchmark and not training.compression.latest.coded and place.rank == 0:
        _tell("--micro_benchmark had nothing to act on: no tensor went through a codec")
    dist.destroy_process_group()


def _run() -> int:
    try:
        _train()
    except BrokenPipeError:
        abandon_output()
    except (OSError, ValueError, dist.DistError) as error:
        path = getattr(error, "filename", None)
        _tell(f"{path}: {error.strerror}" if path and isinstance(error, OSError) else error)
        abandon_output()  # each record was flushed, unless that is what failed
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own waits for a collective to end
    end_rank(_run())
