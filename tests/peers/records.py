"""Pipes records through the commands, and builds plans without a planner."""

import json
import subprocess


def run(command, *records, status=0):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    done = subprocess.run(command.split(), input=lines, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def export(task, options, device="cuda"):
    [planned] = run(f"as-plan {options}", task)
    return run(f"as-export --format torchrec --device {device}", planned)[0]


def _blocks(layout, position, dim, world, local):
    """Returns, for each block of columns, the devices that share its rows."""
    hosts = [list(range(first, first + local)) for first in range(0, world, local)]
    host = hosts[position % len(hosts)]
    return {
        "table_wise": [[position % world]],
        "one_block": [[position % world]],
        "column_wise": [[(position + i) % world] for i in range(min(world, dim // 4))],
        "blocks_on_one_rank": [[position % world]] * 2,
        "narrow_blocks": [[(position - i) % world] for i in range(dim // 4)],
        "table_column_wise": [[device] for device in host],
        "row_wise": [list(range(world))],
        "table_row_wise": [host],
        "grid_shard": hosts,
        "grid_on_one_host": [hosts[-1]] * 2,
    }[layout]


def lay_out(task, world, local, layouts, capacity=2**40):
    """Returns the task with a plan whose tables cycle through the layouts.

    A layout is a sharding type, or a variant of column_wise or grid_shard with "block" or "grid" in
    its name.
    """
    sharding, shards = [], []
    for position, table in enumerate(task["tables"]):
        layout = layouts[position % len(layouts)]
        kind = "grid_shard" if "grid" in layout else layout
        sharding.append("column_wise" if "block" in layout else kind)
        if layout == "data_parallel":
            shards += [{"table": position, "device": device} for device in range(world)]
            continue
        blocks = _blocks(layout, position, table["dim"], world, local)
        width = table["dim"] // len(blocks)
        for block, devices in enumerate(blocks):
            height = -(-table["rows"] // len(devices))
            for i, device in enumerate(devices):
                rows = [min(edge * height, table["rows"]) for edge in (i, i + 1)]
                cols = [block * width, (block + 1) * width]
                shards.append({"table": position, "device": device, "rows": rows, "cols": cols})
    plan = {"ndevices": world, "sharding": sharding, "shards": shards}
    plan |= {"topology": {"devices_per_host": local}, "capacity_bytes": [capacity] * world}
    return task | {"plan": plan | {"reserve_bytes": [0] * world}}


ROW_LAYOUTS = ("row_wise", "table_row_wise", "grid_shard")
OTHER_LAYOUTS = (
    "table_wise",
    "one_block",
    "column_wise",
    "blocks_on_one_rank",
    "narrow_blocks",
    "table_column_wise",
    "data_parallel",
)
