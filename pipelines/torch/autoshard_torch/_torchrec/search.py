"""Calls the C library's search, and reports its failures as TorchRec's planner would."""

from __future__ import annotations

import ctypes
import json
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

from torchrec.distributed.planner.types import PlannerError, PlannerErrorType

from autoshard_torch import _library as c
from autoshard_torch._records import Record, to_json
from autoshard_torch._torchrec.errors import InvalidInput, NoShardingOption, in_planner_terms
from autoshard_torch._torchrec.plan_check import check_plan
from autoshard_torch._torchrec.storage import StorageEstimator

# The warnings that the logged summary has in its own words.
_SUMMARIZED = ("costs come from the built-in formula", "with --replicate", "in host memory, of")
_LEAN = (
    "the tables fit only if their buffers are counted as TorchRec counts them, so FBGEMM's scratch "
    "space and the received embeddings must fit in the reserve"
)


@dataclass(frozen=True)
class Search:
    device: str
    hardware: str | os.PathLike[str] | None
    cost_model: str | os.PathLike[str] | None
    replicate: bool
    time_limit: float

    def _call(self, task: Record, cluster: Record, said: list[bytes]) -> tuple[int, str]:
        """Returns the status, and the record or else the error."""
        files = (os.fsencode(name) if name else None for name in (self.hardware, self.cost_model))
        options = c.Planning(*files, self.replicate, self.time_limit, 0, c.Tell(said.append))
        record, error = ctypes.c_char_p(), ctypes.create_string_buffer(c.ERROR_BYTES)
        status = c.library().autoshard_plan(
            to_json(task).encode(),
            to_json(cluster).encode(),
            ctypes.byref(options),
            ctypes.byref(record),
            error,
        )
        text = (record.value or error.value).decode(errors="replace")
        c.library().autoshard_free(record)
        return status, text

    def _fits_unconstrained(self, task: Record, cluster: Record) -> bool:
        """Whether the tables would fit if any of them, except a replica, could be split freely."""
        limits = ("sharding_types", "min_partition")
        relaxed = [
            table
            if table.get("sharding_types") == ["data_parallel"]
            else {key: value for key, value in table.items() if key not in limits}
            for table in task["tables"]
        ]
        is_new = relaxed != task["tables"]
        return is_new and self._call(task | {"tables": relaxed}, cluster, [])[0] == c.OK

    def _checked(self, record: Record) -> Record:
        """The search checks what TorchRec can run on GPUs, which is more than on CPUs."""
        try:
            if self.device == "cpu":
                check_plan(record | {"device": "cpu"})
        except ValueError as error:
            raise NoShardingOption(in_planner_terms(str(error), self.device)) from None
        return record

    def _holds_outputs(self, record: Record, output_bytes: Iterable[int]) -> bool:
        """Whether the outputs fit on the GPUs too, if they may take all of the reserve."""
        plan = record["plan"]
        tables = [
            table | {"torchrec_bytes": table["torchrec_bytes"] | {"output": size}}
            for table, size in zip(record["tables"], output_bytes, strict=True)
        ]
        sizes = zip_longest(plan["capacity_bytes"], plan.get("reserve_bytes", ()), fillvalue=0)
        try:
            if self.device != "cpu":
                check_plan(record | {"tables": tables}, [c.Cap(sum(own), 0) for own in sizes])
        except ValueError:
            return False
        return True

    def _lean_plan(
        self, task: Record, cluster: Record, estimator: StorageEstimator, said: list[bytes]
    ) -> str | None:
        """Plans with TorchRec's count of the buffers, and returns the record if that fits.

        At first each shard counts as the larger of its true size and TorchRec's estimate. Their
        sum can exceed both totals, so the true sizes alone are tried too, and the estimate checked.
        """
        sizes, output_bytes = zip(*estimator.counts(), strict=True)
        for override in {}, {"weight": 0}:
            pairs = zip(task["tables"], sizes, strict=True)
            tables = [table | {"torchrec_bytes": own | override} for table, own in pairs]
            said[:] = [_LEAN.encode()]
            status, text = self._call(task | {"tables": tables}, cluster, said)
            if status == c.OK:
                record = json.loads(text)
                fits = not override or estimator.accepts(record)
                return text if fits and self._holds_outputs(record, output_bytes) else None
        return None

    def run(self, task: Record, cluster: Record, estimator: StorageEstimator) -> Record:
        said: list[bytes] = []
        status, text = self._call(task, cluster, said)
        if status == c.NO_FIT and (lean := self._lean_plan(task, cluster, estimator, said)):
            status, text = c.OK, lean
        if status == c.OK:
            for message in dict.fromkeys(line.decode(errors="replace") for line in said):
                if not any(part in message for part in _SUMMARIZED):
                    warnings.warn(in_planner_terms(message, self.device), stacklevel=4)
            return self._checked(json.loads(text))
        message = in_planner_terms(text, self.device)
        if status == c.FAILED:
            raise PlannerError(message)
        if status == c.INVALID and not message.startswith("table "):
            raise InvalidInput(message)
        if status == c.INVALID or self._fits_unconstrained(task, cluster):
            kind, cause = PlannerErrorType.STRICT_CONSTRAINTS, "the strict constraints"
        else:
            kind, cause = PlannerErrorType.INSUFFICIENT_STORAGE, "insufficient storage"
        raise PlannerError(
            f"Unable to find a plan for this model because of {cause}: {message}", kind
        )
