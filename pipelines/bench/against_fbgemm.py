"""Times our CPU kernels against FBGEMM's, on the same memory and with the same thread count."""

from __future__ import annotations

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import replace

# PyTorch reads this as it loads. as-measure runs on huge pages, so the peer gets them too.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import torch
from autoshard_torch.fbgemm import uses_generated_kernels
from bridge import Bags
from fbgemm_peer import Fbgemm
from timing import Load, report, sample_loads, time_pair, width_loads

BATCH_SIZE = 4096
SETTINGS = (("fp32", "rowwise_adagrad"), ("fp32", "adagrad"), ("fp16", "sgd"))


def sequence_loads() -> Iterator[Load]:
    """Yields the loads of each width without pooling, at a quarter of the batch."""
    for load in width_loads(BATCH_SIZE // 4):
        lookups = [replace(lookup, pooling="none") for lookup in load.lookups]
        yield Load(f"sequence {load.name}", load.shapes, lookups)


def compare(load: Load, peer: Fbgemm, threads: int, rounds: int, **setting: str) -> None:
    torch.set_num_threads(threads)
    ours = Bags(peer.tables(), load.lookups, threads)

    def prepare() -> None:
        if threads > 1:
            time.sleep(0.02)  # until OpenMP's idle threads stop spinning on the other core
        ours.flush_cache()

    ours.forward()
    torch.testing.assert_close(ours.output, peer.forward(), rtol=1e-3, atol=1e-3)
    times = time_pair(ours.forward, peer.forward, prepare, 2 * rounds)
    report("fbgemm", ours.hardware, load, times, threads=threads, work="forward", **setting)
    times = time_pair(ours.step, lambda: peer.step(ours.gradient), prepare, rounds)
    report("fbgemm", ours.hardware, load, times, threads=threads, work="step", **setting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    if not uses_generated_kernels():
        raise SystemExit("FBGEMM would run only its reference loops here, so the timing is unfair")
    for load in itertools.chain(
        sample_loads(BATCH_SIZE), width_loads(BATCH_SIZE), sequence_loads()
    ):
        for dtype, optimizer in SETTINGS:
            peer = Fbgemm(load.shapes, load.lookups, dtype, optimizer)
            for threads in arguments.threads:
                compare(load, peer, threads, arguments.rounds, dtype=dtype, optimizer=optimizer)
            del peer


if __name__ == "__main__":
    main()
