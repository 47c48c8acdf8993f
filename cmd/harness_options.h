/* The timing options that as-measure and as-train share. */
#ifndef AS_CMD_HARNESS_OPTIONS_H
#define AS_CMD_HARNESS_OPTIONS_H

#include "sharding/measure/harness.h"

#define AS_HARNESS_OPTIONS(harness, gpus_help, default_rounds)                                     \
    AS_OPT_CHOICE(0, "backend", &(harness)->backend, as_backend_names,                             \
                  "device to time on, where auto prefers GPUs"),                                   \
        AS_OPT_TEXT(0, "gpu-devices", &(harness)->gpu_devices, "A,B,...",                          \
                    gpus_help " (default: all that are present)"),                                 \
        AS_OPT_INT('t', "threads", &(harness)->threads, 1, AS_MAX_THREADS,                         \
                   "CPU threads that act as one device (default 1)"),                              \
        AS_OPT_CHOICE(0, "protocol", &(harness)->protocol, as_protocol_names,                      \
                      "time all loads in turns, or each load alone as AutoShard's paper does"),    \
        AS_OPT_INT('r', "rounds", &(harness)->rounds, 2, AS_MAX_ROUNDS,                            \
                   "interleaved rounds; each times every load once (default " default_rounds ")"), \
        AS_OPT_BYTES(0, "memory-limit", &(harness)->memory_limit,                                  \
                     "most memory that timing one load may use (default: the free memory)")

#endif
