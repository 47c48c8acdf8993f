"""Compares as-run with the same models in PyTorch, on one thread each.

against_trainer.py ncf RATINGS     samples per second
against_trainer.py dlrm FOLDER     AUC, on a folder with Criteo's train, dev and test.csv.gz
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from models import Criteo, Dlrm, Ncf, auc, load_batch, log_loss, train_dlrm

NCF = "--model ncf --factors 16 --layers 64,32,16 --dropout 0 --lr 0.002 --betas 0.9,0.999 -b 1024"
PLAIN_ADAM = "--warmup 0 --lr-decay-style constant --weight-decay 0 --clip-grad 0"


def as_run(folder: Path, options: str, *more: object) -> list[dict[str, Any]]:
    command = ["as-run", "--backend", "cpu", *options.split(), *map(str, more)]
    lines = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def compare_ncf(ratings: Path, folder: Path) -> None:
    """PyTorch gets its batches preloaded, and runs with both its default and its fused Adam."""
    steps, rounds = 400, 9
    options = ("--data", ratings, "--train-iters", steps, "--eval-interval", 0)
    start = as_run(folder, NCF, *options, "--save-batches", folder)[0]
    batches = [load_batch(folder, step + 1) for step in range(steps)]

    def peer(fused: bool) -> float:
        model = Ncf(start["data"]["users"], start["data"]["items"], 16, [64, 32, 16])
        adam = torch.optim.Adam(model.parameters(), 0.002, fused=fused)
        started = time.perf_counter()
        for batch in batches:
            adam.zero_grad()
            torch.autograd.backward(log_loss(model, batch))
            adam.step()
        return steps * 1024 / (time.perf_counter() - started)

    for fused in (False, True):
        peer(fused)
        pairs = [
            (as_run(folder, NCF, *options)[-1]["measured"]["samples_per_second"], peer(fused))
            for _ in range(rounds)
        ]
        pairs.sort(key=lambda pair: pair[0] / pair[1])
        ours, theirs = pairs[rounds // 2]
        record = {"kind": "ncf_speed", "hardware": start["hardware"], "fused_adam": fused}
        record |= {"ours": round(ours), "peer": round(theirs), "ratio": round(ours / theirs, 2)}
        ratios = [round(a / b, 2) for a, b in (pairs[0], pairs[-1])]
        print(json.dumps(record | {"least_and_most": ratios}), flush=True)


def compare_dlrm(criteo: Path, folder: Path) -> None:
    """Each side initializes its own weights and shuffles the samples itself."""
    held_out = folder / "held_out.csv.gz"
    held_out.write_bytes(b"".join((criteo / f"{n}.csv.gz").read_bytes() for n in ("dev", "test")))
    train = Criteo.read(criteo / "train.csv.gz")
    valid = Criteo.read(held_out, train.vocabularies).batch()
    files = ("--data", criteo / "train.csv.gz", "--valid-data", held_out)
    for seed in range(1, 11):
        options = f"--model dlrm -e 1 -b 64 --lr 0.001 --seed {seed} {PLAIN_ADAM}"
        ours = as_run(folder, options, *files)[-1]["auc"]
        torch.manual_seed(seed)
        model = Dlrm(train.tables(16), sparse=True)
        order = torch.randperm(len(train.labels))
        train_dlrm(model, [train.batch(samples) for samples in torch.split(order, 64)], 0.001)
        theirs = auc(model(valid).detach(), valid["labels"])
        print(json.dumps({"kind": "dlrm_auc", "seed": seed, "ours": ours, "peer": theirs}))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as scratch:
        job = {"ncf": compare_ncf, "dlrm": compare_dlrm}[sys.argv[1]]
        job(Path(sys.argv[2]).resolve(), Path(scratch))
