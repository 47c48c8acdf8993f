/* Drawing tasks at random from a folder's tables. */
#ifndef AS_SHARDING_DATASET_TASK_SAMPLER_H
#define AS_SHARDING_DATASET_TASK_SAMPLER_H

#include "core/random.h"
#include "sharding/plan/plan.h"

#define AS_DEFAULT_T_RANGE "80,81"

/* "LOW,HIGH" is a half-open range of task lengths, and "N" is just that length. */
bool as_parse_t_range(const char *text, struct as_range *lengths, struct as_error *err);

/* Moves one task's tables to the front of `pool`, and returns how many they are. They all differ,
 * so a task is cut to the size of the pool. */
size_t as_sample_task(struct as_random *random, struct as_range lengths, uint32_t *pool,
                    size_t count);

/* A folder's train.txt and test.txt, as AutoShard's own options describe them. */
struct as_task_sampler_options {
    const char *t_range;
    int64_t num_train, num_test;
    bool test_as_train, transfer;
    double transfer_ratio; /* negative if not given, which means 1 */
};

bool as_task_sampler_check(const struct as_task_sampler_options *options, struct as_error *err);
bool as_sample_task_files(const struct as_task_sampler_options *options, size_t ntables, uint64_t seed,
                        struct as_text *train, struct as_text *test, struct as_error *err);

#endif
