/* The globals that the files of comm-tests share. */
#ifndef AS_TESTS_COMM_COMM_TESTS_H
#define AS_TESTS_COMM_COMM_TESTS_H

#include "comm/comm.h"
#include "tests/check.h"

extern struct as_comm *world;
extern struct as_backend *backend;
extern int rank, ranks;

int local_gpu(void); /* the one that this rank uses */

/* Runs one of failure_cases.c on every rank, in place of a command's work, and returns its
 * result. */
bool run_failure_case(const char *name, int victim);

#endif
