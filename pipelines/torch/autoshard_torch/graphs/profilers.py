"""Watchers that measure each call of a step: its time, and the most memory that it takes."""

from __future__ import annotations

import bisect
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler

from autoshard_torch.graphs.step import Call

MARK = "autoshard call"


class Stopwatch:
    def __init__(self, device: torch.device):
        self._device = device
        self._laps: list[tuple[Any, Any]] = []

    def __call__(self, _call: Call, work: Callable[[], Any]) -> Any:
        start = self._now()
        result = work()
        self._laps.append((start, self._now()))
        return result

    def _now(self) -> Any:
        if self._device.type == "cpu":
            return time.perf_counter()
        event = torch.Event(self._device, enable_timing=True)
        event.record(torch.accelerator.current_stream(self._device))
        return event

    def times_us(self) -> list[float]:
        if self._device.type == "cpu":
            return [(end - start) * 1e6 for start, end in self._laps]
        torch.accelerator.synchronize(self._device)
        return [start.elapsed_time(end) * 1e3 for start, end in self._laps]


class Gauge:
    """Follows PyTorch's allocator, while it is entered. What a library mallocs is not seen."""

    def __init__(self, device: torch.device):
        self._device = device
        self._profile = profiler.profile(profile_memory=True, use_kineto=True)

    def __enter__(self) -> Gauge:
        self._profile.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._profile.__exit__(*exception)

    def __call__(self, _call: Call, work: Callable[[], Any]) -> Any:
        with profiler.record_function(MARK):
            return work()

    def rises(self) -> list[int]:
        """For each call, how far the bytes in use rose above what they were at its start."""
        events = sorted(self._profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = [
            event
            for event in events
            if event.name() == "[memory]" and event.device_type().name.lower() == self._device.type
        ]
        times = [change.start_ns() for change in changes]

        def rise(mark: Any) -> int:
            first = bisect.bisect_left(times, mark.start_ns())
            during = changes[first : bisect.bisect_right(times, mark.end_ns())]
            return max(itertools.accumulate((change.nbytes() for change in during), initial=0))

        return [rise(event) for event in events if event.name() == MARK]
