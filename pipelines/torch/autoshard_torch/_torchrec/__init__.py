"""Converts between TorchRec's objects and records. Only this folder and planner import TorchRec
when they are loaded.

From a model to a task:

    modules       finds the tables through the sharders
    tables        a table's shape, optimizer, codecs and cache
    constraints   the sharding types and kernels that it may have
    batches       reads sample batches
    collisions    the size of a managed-collision map, and the rows of raw ids
    features      pooling factors and batch sizes, and the trace

From a plan to TorchRec:

    shardings     a record's plan becomes a ShardingPlan
    exports       the output of as-export becomes a record
    job           compares that output with the job's ranks and hosts
    plan_check    runs the C library's checks

Only for Planner:

    task          the model and the arguments become a task
    cluster       a Topology and a StorageReservation become a topology file
    search        calls the C planner
    errors        PlannerErrors, and messages in terms of Planner's arguments
    options       ShardingOptions, for stats and callbacks
    summary       the table that is logged
"""
