/* The options of every command that times loads. */
#ifndef AS_CMD_HARNESS_OPTIONS_H
#define AS_CMD_HARNESS_OPTIONS_H

#include "sharding/measure/harness.h"

#define AS_HARNESS_OPTIONS(rig, gpus_help, usual_rounds)                                               \
    AS_OPT_CHOICE(0, "backend", &(rig)->backend, as_backend_names, "what runs the loads"),         \
        AS_OPT_TEXT(0, "gpu-devices", &(rig)->gpu_devices, "A,B,...",                              \
                    gpus_help " (default: all that are present)"),                                 \
        AS_OPT_INT('t', "threads", &(rig)->threads, 1, AS_MAX_THREADS,                             \
                   "CPU threads that stand for one device (default 1)"),                           \
        AS_OPT_CHOICE(0, "protocol", &(rig)->protocol, as_protocol_names, "how loads are timed"),  \
        AS_OPT_INT('r', "rounds", &(rig)->rounds, 2, AS_MAX_ROUNDS,                                \
                   "interleaved rounds, each timing every load once (default " usual_rounds ")"),  \
        AS_OPT_BYTES(0, "memory-limit", &(rig)->memory_limit,                                      \
                     "refuse loads that need more (default: what is free)")

#endif
