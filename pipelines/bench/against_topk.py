"""Times our top-1% selection plus encoding against torch.topk alone, on one thread."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy
import torch
from autoshard_torch._records import processor
from autoshard_torch.reducer import Batch, Reducer
from timing import time_pair

RATIO = 0.01
TOP = {"compressor": "topk", "communicator": "allgather", "compress_ratio": RATIO}
CODECS: tuple[dict[str, object], ...] = (
    {"deepreduce": "auto"},
    {"deepreduce": "index", "index": "bloom", "policy": "p0", "fpr": 0.001},
)


def compare(path: Path, codec: dict[str, object], rounds: int) -> None:
    """PyTorch is given the magnitudes and need not sort. Our time includes the Python call."""
    gradient = torch.from_numpy(numpy.load(path)).float().flatten()
    magnitudes, kept = gradient.abs(), max(1, int(len(gradient) * RATIO))
    reducer, batch = Reducer(TOP | codec), Batch({path.stem: gradient}, {})
    ours, peer = time_pair(
        lambda: reducer.encode(batch, step=0),
        lambda: torch.topk(magnitudes, kept, sorted=False),
        lambda: None,
        rounds,
    )

    payload, restored = reducer.encode(batch, step=0), torch.empty_like(gradient)
    reducer.average(Batch({path.stem: restored}, {}), [payload], ranks=1)
    top = magnitudes.argsort(descending=True, stable=True)[:kept]
    error = (restored[top] - gradient[top]).norm() / gradient[top].norm()
    if not error <= 0.08:
        raise SystemExit(f"{reducer.label}: the top entries came back with an error of {error:.3f}")

    record: dict[str, object] = {"kind": "topk", "hardware": processor(), "load": path.stem}
    record |= {"work": reducer.label, "elements": len(gradient), "kept": kept}
    record |= {
        "relative_volume": round(len(payload) / gradient.nbytes, 6),
        "torch": torch.__version__,
    }
    record |= {"ours_ms": round(ours, 4), "peer_ms": round(peer, 4), "ratio": round(peer / ours, 3)}
    print(json.dumps(record), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a gradient as .npy, taken as one tensor")
    parser.add_argument("--rounds", type=int, default=201)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for codec in CODECS:
        compare(options.file, codec, options.rounds)


if __name__ == "__main__":
    main()
