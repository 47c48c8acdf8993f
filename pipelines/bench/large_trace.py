"""Saves a trace of over 4 GiB for the sample's tables, and prints each table's number of ids."""

from __future__ import annotations

import json
import subprocess
import sys

import torch

BATCH_SIZE = 40960


def main() -> None:
    tables = json.loads(subprocess.check_output(["as-select", "all.txt"]))["tables"]
    torch.manual_seed(0)
    rates = torch.tensor([table["pooling_factor"] for table in tables])
    lengths = torch.poisson(rates[:, None].expand(-1, BATCH_SIZE)).long()
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    counts = lengths.sum(1).tolist()
    indices = torch.empty(sum(counts), dtype=torch.int64)
    for table, ids in zip(tables, torch.split(indices, counts), strict=True):
        ids.random_(table["rows"])
    torch.save((indices, offsets, lengths), sys.argv[1])
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
