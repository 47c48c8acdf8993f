/* Joining the job that a launcher started, and leaving it. */
#ifndef AS_COMM_LAUNCH_H
#define AS_COMM_LAUNCH_H

#include "comm/transport.h"

/* Loads the plug-in and starts MPI. Only for when as_comm_world_size() is above 1, and only once. */
const struct as_transport *as_launch_init(double deadline_s, int *rank, struct as_error *err);

/* Gives up if the deadline passes, since no other call can be made while MPI is in this one. */
bool as_launch_split(const struct as_split_args *split, double deadline_s, struct as_error *err);

/* Ends MPI in good order, which all ranks must do. Fails if the deadline passes first. */
bool as_launch_finalize(double deadline_s, struct as_error *err);

/* Ends this process and has the launcher end the others. */
_Noreturn void as_launch_abort(int status);

/* The only places where this library prints, since no caller is left to tell. The first reports a
 * failure and aborts with status 1. The second does as much a minute from now, in case the way out
 * is blocked, as it is by a GPU that never lets go. */
_Noreturn void as_launch_fatal(const struct as_error *err);
void as_launch_start_watchdog(const struct as_error *err);

#endif
