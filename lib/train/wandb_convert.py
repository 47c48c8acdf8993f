"""Converts the scalars that as-run left in this folder to offline Weights & Biases runs.

It sends nothing, converts each line only once, and prints the folder. To upload the run:

    wandb sync "$(python3 convert.py)"

See autoshard-run(5).
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

try:
    import wandb
except ImportError:
    sys.exit(f"convert.py: {sys.executable} has no wandb; install it with pip install wandb")

FOLDER = Path(__file__).resolve().parent
LONGEST_TAG = 64  # the SDK refuses longer ones

Line = dict[str, Any]


@dataclass
class Run:
    """One run on the server, which may span several starts of as-run."""

    id: str
    project: str
    last_step: int = -1  # of the starts so far


def read_stored_run() -> Run | None:
    """The latest run in the logs that autoshard 0.1.0 stored in wandb's own format, if any."""
    run = None
    for log in sorted(FOLDER.glob("offline-run-*/run.wandb")):
        inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(log)]
        records = subprocess.run(inspect, stdout=subprocess.PIPE, check=False).stdout
        for record in map(json.loads, records.splitlines()):
            if "run" in record and (not run or run.id != record["run"]["run_id"]):
                run = Run(record["run"]["run_id"], record["run"]["project"])
            elif "history" in record and run:
                run.last_step = max(run.last_step, record["history"]["item"]["_step"])
    return run


def read_start(path: Path) -> list[Line]:
    lines = []
    for number, text in enumerate(path.read_bytes().splitlines(), 1):
        try:
            lines.append(json.loads(text))
        except ValueError:  # a full disk or a power failure cut it short
            print(
                f"convert.py: {path}:{number}: this line is damaged; skipping it", file=sys.stderr
            )
    if not lines or "options" not in lines[0]:
        sys.exit(f"convert.py: {path} has lost its first line; move it away to convert the rest")
    return lines


def write_offline_run(target: Path, run: Run, resume: bool, header: Line, new: list[Line]) -> None:
    """The run is written aside and renamed, so `target` is whole if it exists."""
    tags = (header["options"]["extra_wandb_tags"] or "").split(",")
    # The SDK would otherwise record this script and this machine as if they had done the training.
    settings = wandb.Settings(
        console="off",
        disable_code=True,
        disable_git=True,
        silent=True,
        symlink=False,
        x_disable_machine_info=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    with tempfile.TemporaryDirectory(prefix="partial-", dir=FOLDER) as aside:
        offline = wandb.init(
            mode="offline",
            dir=aside,
            id=run.id,
            resume="allow" if resume else None,
            project=run.project,
            name=header["name"],
            config=header["options"],
            tags=[tag.strip()[:LONGEST_TAG] for tag in tags if tag.strip()],
            settings=settings,
        )
        for line in new:
            # The server cannot replace a row, so steps that an earlier start reached are left out.
            if line.get("step", -1) > run.last_step:
                row = {tag: float(value) for tag, value in line["scalars"].items()}
                offline.log(row | {"_timestamp": line["time"]}, step=line["step"])
        written = Path(offline.dir).parent
        offline.finish(exit_code=new[-1].get("exit_code", 1))
        written.rename(target)


def main() -> None:
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    run = read_stored_run()
    for path in sorted(FOLDER.glob("start-*.jsonl")):
        lines = read_start(path)
        header = lines[0]
        project = header["options"]["wandb_project_name"]
        continues = bool(run and header["resumed"] and run.project == project)
        if not run or not continues:
            run = Run(hashlib.sha256(json.dumps(header).encode()).hexdigest()[:16], project)

        # An offline run's name ends with the number of lines converted so far. wandb sync takes
        # only folders whose names start with "offline-".
        prefix = f"offline-run-{path.stem}-"
        counts = (int(folder.name.removeprefix(prefix)) for folder in FOLDER.glob(f"{prefix}*"))
        converted = max(counts, default=0)
        if converted < len(lines):
            target = FOLDER / f"{prefix}{len(lines)}"
            write_offline_run(target, run, continues or converted > 0, header, lines[converted:])
        run.last_step = max(run.last_step, *(line.get("step", -1) for line in lines))
    print(FOLDER)


if __name__ == "__main__":
    main()
