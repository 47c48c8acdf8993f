"""What a managed-collision map adds to its table: memory, and the way from raw ids to rows."""

from __future__ import annotations

import torch
from torchrec import JaggedTensor
from torchrec.modules.mc_modules import MCHManagedCollisionModule

from autoshard_torch._torchrec.modules import Table

_MAX_SORTED_SHARDS = 1024  # TorchRec's limit
_HISTORY_HEADROOM = 1.25  # TorchRec's


def _is_sorted_map(table: Table) -> bool:
    """The sorted kind gets one bucket on each rank, however many it was built with."""
    return isinstance(table.collision_map, MCHManagedCollisionModule)


def check_buckets(table: Table, world_size: int) -> None:
    if table.collision_map is None or _is_sorted_map(table):
        return
    if (buckets := table.collision_map.buckets()) % world_size != 0:
        raise ValueError(
            f"table {table.name}: its managed-collision map has {buckets} buckets, which "
            f"{world_size} ranks cannot share evenly"
        )


def map_row_bytes(table: Table) -> float:
    """Returns the map's bytes for each row of the table."""
    mapping = table.collision_map
    tensors = dict(mapping.named_parameters()) | dict(mapping.named_buffers())  # some are in both
    size: int = sum(t.nbytes for t in tensors.values() if t.shape[:1] == (table.rows,))
    return size / table.rows


def history_bytes_per_id(table: Table) -> float:
    """The sorted map keeps every id between two evictions. It allocates that on the first step."""
    if not _is_sorted_map(table):
        return 0
    kinds = table.collision_map._eviction_policy.metadata_info
    words = 1 + sum(kind.is_history_metadata for kind in kinds)
    return float(8 * words * table.collision_map._eviction_interval * _HISTORY_HEADROOM)


def rows_of_raw_ids(table: Table, ids: torch.Tensor, world_size: int | None) -> torch.Tensor:
    """Returns a row for each id, in the bucket to which TorchRec routes it.

    The row within that bucket depends on the map's history, so a hash stands in for it.
    """
    mapping = table.collision_map
    buckets = mapping.buckets()
    if _is_sorted_map(table):
        buckets = min(world_size or _MAX_SORTED_SHARDS, table.rows)
    lengths = torch.tensor([len(ids)])
    ids = mapping.preprocess({table.name: JaggedTensor(ids, lengths=lengths)})[table.name].values()
    counts, _, _, _, places = torch.ops.fbgemm.block_bucketize_sparse_features(
        lengths,
        ids.long(),
        bucketize_pos=False,
        sequence=True,
        block_sizes=torch.tensor([-(-mapping.input_size() // buckets)]),
        my_size=buckets,
        weights=None,
    )
    bucket = torch.repeat_interleave(counts)[places]
    height = -(-table.rows // buckets)
    top = (bucket * height).clamp(max=table.rows - 1)
    hashed = (ids ^ ids >> 32) * 0x2545F4914F6CDD1D >> 24  # it wraps around
    rows: torch.Tensor = top + hashed % (table.rows - top).clamp(max=height)
    return rows
