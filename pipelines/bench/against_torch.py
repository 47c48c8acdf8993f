"""Times our training step against PyTorch's EmbeddingBag with sparse gradients and SGD."""

from __future__ import annotations

import argparse
import itertools

import torch
from bridge import LEARNING_RATE, Bags, Lookup, Table
from timing import Load, report, sample_loads, time_pair, width_loads


def compare(load: Load, dtype: torch.dtype, device: str) -> None:
    modules = [
        torch.nn.EmbeddingBag(
            *shape, mode="sum", sparse=True, include_last_offset=True, device=device, dtype=dtype
        )
        for shape in load.shapes
    ]
    lookups = [Lookup(x.table, x.ids.to(device), x.offsets.to(device)) for x in load.lookups]
    optimizer = torch.optim.SGD([module.weight for module in modules], lr=LEARNING_RATE)
    ours = Bags([Table(module.weight.detach()) for module in modules], lookups)
    # PyTorch need not concatenate its outputs, and is given each table's gradient ready to use.
    columns = torch.split(ours.gradient, [dim for _, dim in load.shapes], dim=1)
    gradients = [gradient.to(dtype).contiguous() for gradient in columns]

    def peer_forward() -> list[torch.Tensor]:
        return [modules[x.table](x.ids, x.offsets) for x in lookups]

    def peer_step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(peer_forward(), gradients)
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    ours.forward()
    expected = torch.cat(peer_forward(), dim=1).detach().float()
    torch.testing.assert_close(ours.output, expected, rtol=1e-2, atol=1e-2)
    times = time_pair(ours.step, peer_step, ours.flush_cache, rounds=5)
    name = "fp16" if dtype == torch.float16 else "fp32"
    report("torch", ours.hardware, load, times, work="step", dtype=name, torch=torch.__version__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    device = parser.parse_args().device
    torch.set_num_threads(1)
    if device == "cpu":  # only a smoke test of the GPU benchmark
        compare(next(sample_loads(256)), torch.float32, device)
        return
    for load in itertools.chain(width_loads(65536), sample_loads(65536)):
        for dtype in (torch.float32, torch.float16):
            compare(load, dtype, device)


if __name__ == "__main__":
    main()
