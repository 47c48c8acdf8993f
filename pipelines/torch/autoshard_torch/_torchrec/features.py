"""Gives tables their features, from sample batches or from constraints, and writes the trace."""

from __future__ import annotations

import ctypes
import os
from collections import Counter
from pathlib import Path
from statistics import fmean

import torch
from torchrec.distributed.planner.types import ParameterConstraints

from autoshard_torch._library import ERROR_BYTES, Ids, Statistics, library
from autoshard_torch._records import Record
from autoshard_torch._torchrec.batches import Bags, Samples
from autoshard_torch._torchrec.collisions import history_bytes_per_id, rows_of_raw_ids
from autoshard_torch._torchrec.modules import Table

_MAX_ROW_BYTES = 1e6  # of a record's extra_row_bytes


def stated_features(table: Table, given: ParameterConstraints, world_size: int) -> list[Record]:
    """Returns the features as the constraints state them. Those that they omit get the mean."""
    factors = given.pooling_factors
    lists = (factors, given.num_poolings or factors, given.batch_sizes or factors)
    if not factors or len({len(values) for values in lists}) > 1:
        raise ValueError(
            f"table {table.name}: its pooling_factors, num_poolings and batch_sizes must have "
            "one entry for each feature"
        )
    names = list(dict.fromkeys([*(given.feature_names or ()), *table.feature_names]))
    if not set(names) <= set(table.feature_names):
        names = table.feature_names  # they are only labels to TorchRec's planner

    def entry(values: list[float] | list[int], position: int) -> float:
        return values[position] if position < len(values) else fmean(values)

    features = []
    for i in range(max(len(names), len(factors))):
        feature: Record = {"name": names[i]} if i < len(names) else {}
        feature["pooling_factor"] = float(entry(factors, i))
        if given.batch_sizes:
            feature["batch_size"] = max(round(entry(given.batch_sizes, i) * world_size), 1)
        if given.num_poolings:
            feature["num_poolings"] = entry(given.num_poolings, i)
        features.append(feature)
    return features


def ids_per_batch(feature: Record, batch_size: int) -> float:
    return float(feature["pooling_factor"] * feature.get("batch_size", batch_size))


def _stray_id(table: Table, ids: torch.Tensor) -> int | None:
    """Returns an id that is not a row of the table, if there is one."""
    if len(ids) == 0 or table.collision_map is not None:
        return None
    low, high = map(int, torch.aminmax(ids))
    return low if low < 0 else high if high >= min(table.rows, 2**32) else None


def _choose(table: Table, alternatives: list[Bags]) -> Bags:
    """Two towers may each have a feature of one name, and only one may suit the table."""
    fitting = (bags for bags in alternatives[:-1] if _stray_id(table, bags.ids) is None)
    return next(fitting, alternatives[-1])


class Trace:
    """Collects the features' ids, for a task with a global batch of `batch_size`."""

    def __init__(self, samples: Samples, batch_size: int, world_size: int | None) -> None:
        self.samples, self.batch_size, self._world_size = samples, batch_size, world_size
        self._features: list[tuple[Record, torch.Tensor, torch.Tensor]] = []  # offsets and ids

    def __len__(self) -> int:
        return len(self._features)

    def covers(self, table: Table) -> bool:
        return all(name in self.samples for name in table.feature_names)

    def add_table(self, table: Table, record: Record, stated: list[Record]) -> None:
        """Sets the record's features. Samples override what is `stated`."""
        features = [dict(feature) for feature in stated]
        if self.covers(table):
            features = [feature for feature in features if "name" in feature]
        rows = []
        for feature in features:
            if (poolings := feature.pop("num_poolings", 1)) != 1:
                bags = poolings * feature.get("batch_size", self.batch_size)
                feature["batch_size"] = max(round(bags), 1)
            if feature.get("name") in self.samples:
                rows.append(self._add_feature(table, feature))
        record["features"] = features
        if table.collision_map is not None:
            ids = sum(ids_per_batch(feature, self.batch_size) for feature in features)
            history = history_bytes_per_id(table) * ids * self._skew(table, rows) / table.rows
            record["extra_row_bytes"] = min(record["extra_row_bytes"] + history, _MAX_ROW_BYTES)

    def _skew(self, table: Table, rows: list[torch.Tensor]) -> float:
        """Returns the ids of the busiest rank over those of the average one."""
        if not self._world_size or not any(map(len, rows)):
            return 1
        counts = torch.bincount(torch.cat(rows) // -(-table.rows // self._world_size))
        return self._world_size * int(counts.max()) / int(counts.sum())

    def _add_feature(self, table: Table, feature: Record) -> torch.Tensor:
        place = f"table {table.name}, feature {feature['name']}"
        parts = [_choose(table, alternatives) for alternatives in self.samples[feature["name"]]]
        lengths = torch.cat([parts[0].lengths.new_zeros(1), *(part.lengths for part in parts)])
        ids = torch.cat([part.ids for part in parts]) if len(parts) > 1 else parts[0].ids
        if (stray := _stray_id(table, ids)) is not None:
            raise ValueError(f"{place}: id {stray} is outside its {table.rows} rows")
        if len(ids) >= 2**31:
            raise ValueError(f"{place}: there are over 2^31 ids; give fewer batches")
        if table.collision_map is not None:
            ids = rows_of_raw_ids(table, ids.long(), self._world_size)
        bags, samples = len(lengths) - 1, sum(part.samples for part in parts)
        if bags != samples or any(part.is_variable for part in parts):
            feature["batch_size"] = max(round(self.batch_size * bags / samples), 1)
        feature["pooling_factor"] = len(ids) / max(bags, 1)
        offsets = lengths.cumsum(0, dtype=torch.int32) if bags else torch.zeros(2).int()
        # Ids from 2^31 keep their bits.
        self._features.append((feature, offsets, ids.to(torch.int32).contiguous()))
        return ids

    def write(self, folder: Path) -> Record:
        """Writes the trace, completes the features, and returns the task's fields for it."""
        if (folder / "table_configs.json").exists():
            raise FileExistsError(
                f"{folder} is a data folder, whose trace would be lost; name another"
            )
        given = [
            Ids(len(offsets) - 1, len(ids), offsets.data_ptr(), ids.data_ptr())
            for _, offsets, ids in self._features
        ]
        statistics = (Statistics * len(given))()
        fingerprint = ctypes.create_string_buffer(17)
        error = ctypes.create_string_buffer(ERROR_BYTES)
        if not library().autoshard_write_trace(
            os.fsencode(folder),
            (Ids * len(given))(*given),
            ctypes.c_int64(len(given)),
            statistics,
            fingerprint,
            error,
        ):
            raise OSError(error.value.decode(errors="replace"))
        [(usual, _)] = Counter(ids.samples for ids in given).most_common(1)
        longest = max(ids.samples for ids in given)
        is_variable = any("batch_size" in feature for feature, _, _ in self._features)
        for number, (feature, _, _) in enumerate(self._features):
            feature.update(id=number, bins=list(statistics[number].bins))
            if given[number].samples != usual or "batch_size" in feature:
                feature["bins_batch_size"] = given[number].samples
            if given[number].samples < longest and not is_variable:
                del feature["id"]  # some batches lack it, and its padding would pass for samples
        return {
            "bins_batch_size": usual,
            "data_dir": str(folder),
            "trace_fingerprint": fingerprint.value.decode(),
        }
