"""Errors as TorchRec's planner raises them, and the C library's advice in Planner's terms."""

from __future__ import annotations

import re

from torchrec.distributed.planner.types import PlannerError, PlannerErrorType

_ARGUMENTS = {
    "--max-memory": "hbm_cap",
    "--host-memory": "ddr_cap",
    "--ndevices": "world_size",
    "--devices-per-host": "local_world_size",
    "--reserve": "storage_reservation",
    "--time-limit": "timeout_seconds",
    "--replicate": "replicate=True",
    "--dtype": "data_type",
}
_PHRASES = {
    "search: ": "",
    ", --ndevices or --steps": " or --ndevices",
    "plan again, and allow": "allow",
}


class InvalidInput(PlannerError, ValueError):
    """An argument or a model that cannot be planned."""

    def __init__(self, message: str) -> None:
        super().__init__(message, PlannerErrorType.INPUT_VALIDATION)


class NoShardingOption(InvalidInput, RuntimeError):
    """Constraints that leave a table nothing, for which TorchRec raises a RuntimeError."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.error_type = PlannerErrorType.STRICT_CONSTRAINTS


def in_planner_terms(message: str, device: str) -> str:
    """Replaces as-plan's options by the arguments of Planner and Topology."""
    arguments = _ARGUMENTS | ({"--max-memory": "ddr_cap"} if device == "cpu" else {})
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return re.sub(
        r"(?<!\S)--([a-z-]+)", lambda m: arguments.get(m[0], m[1].replace("-", "_")), message
    )
