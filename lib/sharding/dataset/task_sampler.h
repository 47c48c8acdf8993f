/* Samples random tasks from a folder's tables. */
#ifndef AS_SHARDING_DATASET_TASK_SAMPLER_H
#define AS_SHARDING_DATASET_TASK_SAMPLER_H

#include "core/random.h"
#include "sharding/plan/plan.h"

#define AS_DEFAULT_T_RANGE "80,81"

/* Parses --T-range, the number of tables in a task: "LOW,HIGH" is a half-open range, and "N" is
 * exactly N. */
bool as_parse_t_range(const char *text, struct as_range *lengths, struct as_error *err);

/* Samples a task without replacement, moves its tables to the front of `candidates`, and returns
 * their number, which is at most `count`. */
size_t as_sample_task(struct as_random *random, struct as_range lengths, uint32_t *candidates,
                      size_t count);

/* AutoShard's options for generating a folder's train.txt and test.txt. */
struct as_task_sampler_options {
    const char *t_range;
    int64_t num_train, num_test;
    bool test_as_train, transfer;
    double transfer_ratio; /* negative if not given, which means 1 */
};

bool as_task_sampler_check(const struct as_task_sampler_options *options, struct as_error *err);
bool as_sample_task_files(const struct as_task_sampler_options *options, size_t ntables,
                          uint64_t seed, struct as_strbuf *train, struct as_strbuf *test,
                          struct as_error *err);

#endif
