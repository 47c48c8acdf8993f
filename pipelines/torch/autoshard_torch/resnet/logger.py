"""Rank 0's records, in the form of autoshard-run(5), and its scalars for TensorBoard."""

from __future__ import annotations

import argparse
import json
import math
from typing import Any

from autoshard_torch.compression import Compression


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN, and seven digits are all that fp32 has."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


class Logbook:
    def __init__(self, options: argparse.Namespace, name: str, leads: bool, iteration: int):
        self._options, self._name, self._leads = options, name, leads
        self._board = None
        o = options
        if leads and o.train_dir and o.summary_verbosity and o.save_summaries_steps:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                raise ValueError("summaries need TensorBoard: pip install tensorboard") from None
            self._board = SummaryWriter(o.train_dir, purge_step=iteration + 1)

    def write(self, event: str, **members: Any) -> None:
        if self._leads:
            record = {"format": 1, "kind": "run", "event": event, "name": self._name}
            record |= members if event == "start" else _plain(members)
            print(json.dumps(record, separators=(",", ":")), flush=True)

    def plot(self, iteration: int, **scalars: float) -> None:
        if self._board:
            for tag, value in scalars.items():
                self._board.add_scalar(tag, value, iteration)

    def exchanged(self, iteration: int, state: Compression, step_s: float) -> None:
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
        if self._board:
            self._board.close()
