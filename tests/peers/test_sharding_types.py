"""Every sharding type trains on gloo as the unsharded model does."""

import json

from autoshard_torch import describe
from ranks import run_ranks
from records import OTHER_LAYOUTS, ROW_LAYOUTS, export, lay_out, run
from round_trip import BATCH, MEAN_TABLES, RANKS, Model, attach, make_batch, train_each

PER_HOST = 2


def test_four_ranks_on_two_hosts_train_as_the_unsharded_model_does(tmp_path):
    tasks = {
        pooling: describe(
            attach(Model("meta", pooling)), make_batch(0), tmp_path, batch_size=RANKS * BATCH
        )
        for pooling in MEAN_TABLES
    }
    cases = [("sum", [layout]) for layout in (*OTHER_LAYOUTS, *ROW_LAYOUTS)]
    cases += [("mean", [layout]) for layout in OTHER_LAYOUTS]
    cases += [  # the second table is the one with mean pooling
        ("mixed", ["row_wise", "column_wise", "table_row_wise", "data_parallel"]),
        ("mixed", ["grid_shard", "table_wise", "table_column_wise", "row_wise"]),
        ("mixed", ["narrow_blocks", "one_block", "table_wise", "blocks_on_one_rank"]),
        ("mixed", ["table_row_wise", "data_parallel", "grid_shard", "one_block"]),
    ]
    records = [lay_out(tasks[pooling], RANKS, PER_HOST, layouts) for pooling, layouts in cases]
    lines = run("as-export --format torchrec --device cpu", *records)
    names = [f"{'+'.join(layouts)}.{pooling}" for pooling, layouts in cases]
    plans = dict(zip(names, lines, strict=True))
    plans["searched.mixed"] = export(tasks["mixed"], "-d 4 --devices-per-host 2", "cpu")
    plans["other hosts.mixed"] = export(tasks["mixed"], "-d 4 --limit ads=row_wise", "cpu")
    assert len(plans["narrow_blocks.sum"]["tables"]["ads"]["ranks"]) == 2 * RANKS
    for name, plan in plans.items():
        (tmp_path / name).write_text(json.dumps(plan))
    run_ranks(RANKS, train_each, [tmp_path / name for name in plans], per_host=PER_HOST)
