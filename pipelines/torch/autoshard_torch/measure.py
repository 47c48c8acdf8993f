"""as-measure-fbgemm: as-measure, with FBGEMM's kernels in place of ours."""

from __future__ import annotations

import argparse
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from autoshard_torch import _library as c
from autoshard_torch._commands import COUNT, WHOLE, Parser
from autoshard_torch.fbgemm import Arena, Load, uses_generated_kernels

NAME = "as-measure-fbgemm"
GPU_SWEEP_BYTES = 256 << 20  # several times any L2


class Bench:
    """What the library calls back."""

    def __init__(self, device: torch.device):
        self._arena = Arena(device)
        self._loads: dict[int, Load] = {}
        self._told: set[bytes] = set()
        self._failure = ctypes.create_string_buffer(c.ERROR_BYTES)
        on_gpu = device.type == "cuda"
        self._sweep = torch.ones(GPU_SWEEP_BYTES // 4, device=device) if on_gpu else None

    def guarded(self, function: Callable[..., None]) -> Callable[..., int | None]:
        """An exception cannot cross C, so it becomes the record's error."""

        def call(*arguments: Any) -> int | None:
            try:
                function(*arguments)
            except Exception as error:
                self._failure.value = f"FBGEMM: {error}".encode()[: c.ERROR_BYTES - 1]
                return ctypes.addressof(self._failure)
            return None

        return call

    def add(self, number: int, lookups: Any, count: int) -> None:
        self._loads[number] = Load(lookups[:count], self._arena)

    def ready(self, _number: int) -> None:
        if self._sweep is not None:
            self._sweep.sum().item()

    def run(self, number: int, ms: Any) -> None:
        load = self._loads[number]
        if self._sweep is None:
            started = time.perf_counter()
            load.step()
            ms[0] = (time.perf_counter() - started) * 1e3
            return
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        load.step()
        end.record()
        end.synchronize()
        ms[0] = start.elapsed_time(end)

    def remove(self, number: int) -> None:
        self._loads.pop(number, None)

    def tell(self, message: bytes) -> None:
        if message not in self._told:
            print(f"{NAME}: {message.decode(errors='replace')}", file=sys.stderr)
        self._told.add(message)


def _parse() -> argparse.Namespace:
    parser = Parser(NAME, __doc__)
    parser.add_argument("file", nargs="?", help="planned records (default: standard input)")
    add = parser.add
    add("-i --input", str, "another way to name the file", word="FILE")
    add("--backend", ("auto", "cpu", "cuda"), "what runs the loads", "auto")
    add("--gpu-devices", int, "the one GPU to use")
    add("-t --threads", COUNT, "PyTorch's CPU threads", 1)
    add("--protocol", ("interleaved", "autoshard"), "how loads are timed")
    add("-r --rounds", COUNT, "interleaved rounds (default 12)")
    add("-w --window", str, "the most records timed as one group, or all (default 16)", word="N")
    add("--indices", ("auto", "trace", "synthetic"), "where ids come from")
    add("--data-dir", str, "the folder with the trace", word="DIR")
    add("--seed", WHOLE, "for synthetic ids", 0)
    options = parser.read(sys.argv[1:])
    if options.file and options.input:
        parser.error(f"give one input, not both {options.file} and {options.input}")
    if options.backend == "cpu" and options.gpu_devices is not None:
        parser.error("--gpu-devices does not go with --backend cpu")
    return options


def _choose_device(options: argparse.Namespace) -> torch.device:
    asked = options.backend == "cuda" or options.gpu_devices is not None
    if options.backend == "cpu" or not (asked or torch.cuda.is_available()):
        return torch.device("cpu")
    number = options.gpu_devices or 0
    if not 0 <= number < torch.cuda.device_count():
        raise SystemExit(f"{NAME}: PyTorch sees no GPU {number}")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def main() -> None:
    import fbgemm_gpu

    options = _parse()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own would be lost in a callback
    torch.set_num_threads(options.threads)
    device = _choose_device(options)
    bench = Bench(device)
    if device.type == "cpu" and not uses_generated_kernels():
        bench.tell(b"this FBGEMM detects no AVX2, and runs only its slow reference loops")
    kernels = c.Kernels(
        b"fbgemm",
        f"{device.type} {fbgemm_gpu.__version__}".encode(),
        torch.cuda.get_device_name(device).encode() if device.type == "cuda" else None,
        c.Add(bench.guarded(bench.add)),
        c.Ready(bench.guarded(bench.ready)),
        c.Run(bench.guarded(bench.run)),
        c.Remove(bench.remove),
        c.Tell(bench.tell),
    )
    texts = (options.file or options.input, options.window, options.protocol, options.indices)
    measuring = c.Measuring(
        *(text and os.fsencode(text) for text in (*texts, options.data_dir)),
        options.rounds or 0,
        options.threads,
        options.seed,
    )
    error = ctypes.create_string_buffer(c.ERROR_BYTES)
    status = c.library().autoshard_measure(ctypes.byref(measuring), ctypes.byref(kernels), error)
    if error.value:
        bench.tell(error.value)
    sys.exit(status)
