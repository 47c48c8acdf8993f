"""Writes rank 0's records, as autoshard-run(5) describes them, and its TensorBoard scalars."""

from __future__ import annotations

import argparse
import json
import math
from typing import Any

from autoshard_torch.compression import Compression


def _to_strict_json(value: Any) -> Any:
    """Replaces non-finite floats by null, and rounds the others to fp32's seven digits."""
    if isinstance(value, dict):
        return {key: _to_strict_json(member) for key, member in value.items()}
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


class RunLogger:
    def __init__(self, options: argparse.Namespace, name: str, is_rank_0: bool, iteration: int):
        self._options, self._name, self._is_rank_0 = options, name, is_rank_0
        self._tensorboard = None
        wants_summaries = options.summary_verbosity and options.save_summaries_steps
        if is_rank_0 and options.train_dir and wants_summaries:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                raise ValueError("summaries need TensorBoard: pip install tensorboard") from None
            self._tensorboard = SummaryWriter(options.train_dir, purge_step=iteration + 1)

    def write(self, event: str, **members: Any) -> None:
        if self._is_rank_0:
            record = {"format": 1, "kind": "run", "event": event, "name": self._name}
            record |= members if event == "start" else _to_strict_json(members)
            print(json.dumps(record, separators=(",", ":")), flush=True)

    def log_scalars(self, iteration: int, **scalars: float) -> None:
        if self._tensorboard:
            for tag, value in scalars.items():
                self._tensorboard.add_scalar(tag, value, iteration)

    def log_exchange(self, iteration: int, state: Compression, step_s: float) -> None:
        latest = state.latest
        if self._options.log_volume:
            self.write(
                "volume",
                iteration=iteration,
                bytes=latest.bytes,
                dense_bytes=latest.dense_bytes,
                relative_volume=latest.relative_volume,
                mean_relative_volume=state.mean_relative_volume,
            )
        if self._options.log_time:
            times = {"step_s": step_s, "exchange_s": latest.exchange_s, "coding_s": latest.coding_s}
            times["computation_s"] = step_s - latest.exchange_s
            self.write("time", iteration=iteration, measured=times)
        for coded in latest.coded if self._options.micro_benchmark else ():
            members = dict(vars(coded))
            times = {key: members.pop(key) for key in ("encode_ms", "decode_ms")}
            self.write("codec", iteration=iteration, **members, measured=times)

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()
