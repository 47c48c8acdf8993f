/* What the parts of comm-tests have in common. */
#ifndef AS_TESTS_COMM_COMM_TESTS_H
#define AS_TESTS_COMM_COMM_TESTS_H

#include "tests/check.h"
#include "comm/comm.h"

extern struct as_comm *world;
extern struct as_backend *backend;
extern int rank, ranks;

/* Plays one of mishaps.c on every rank, as a command's work would, and says how that went. */
bool play_mishap(const char *name, int victim);

#endif
