/* The test program for lib/comm. Every rank runs the cases; rank 0 and any failing rank report.
 *
 *     comm-tests cpu|cuda [FILTER]
 *     comm-tests cpu|cuda --failure NAME RANK SECONDS   injects it on RANK, with that timeout
 *     comm-tests --gpus                                 prints how many GPUs there are
 */
#include "comm_tests.h"

#include "core/number.h"

#include <stdlib.h>
#include <unistd.h>

struct as_comm *world;
struct as_backend *backend;
int rank, ranks;

int local_gpu(void)
{
    const int gpus = as_cuda_count(&err);
    return as_comm_rank_info(world)->local_rank % AS_MAX(gpus, 1);
}

static bool open_backend(const char *name)
{
    backend =
        strcmp(name, "cuda") == 0 ? as_cuda_open(local_gpu(), &err) : as_cpu_open(1, NULL, &err);
    return as_comm_agree(world, backend != NULL, &err) &&
           as_comm_attach(world, backend, true, &err);
}

/* The output of ranks other than 0 is captured, and shown only if a case fails there. */
static bool run_cases(const char *filter)
{
    char heading[100], line[4096];
    FILE *captured = rank > 0 ? tmpfile() : NULL;
    if (rank > 0 && (!captured || dup2(fileno(captured), STDOUT_FILENO) < 0))
        return as_fail_errno(&err, "cannot capture the output");
    snprintf(heading, sizeof heading, "%s, %s, rank %d of %d", backend->name,
             as_comm_transport_name(world), rank, ranks);
    check_run(heading, filter);
    const bool ok = check_finish() == 0;
    fflush(stdout);
    if (captured) {
        for (rewind(captured); !ok && fgets(line, sizeof line, captured);)
            fputs(line, stderr);
        fclose(captured);
    }
    return ok ? as_comm_agree(world, true, &err) : as_fail(&err, AS_DEVICE, "some cases failed");
}

int main(int argc, char **argv)
{
    const bool injects_failure = argc == 6 && strcmp(argv[2], "--failure") == 0;
    double timeout_s = 30;
    int64_t victim = 0;
    if (argc == 2 && strcmp(argv[1], "--gpus") == 0)
        return printf("%d\n", as_cuda_count(&err)) < 0;
    if (argc < 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0) ||
        (injects_failure ? !as_parse_int(argv[4], "RANK", 0, INT32_MAX, &victim, &err) ||
                               !as_parse_real(argv[5], "SECONDS", 0, 1e6, &timeout_s, &err)
                         : argc > 3)) {
        fputs("usage: comm-tests cpu|cuda [FILTER | --failure NAME RANK SECONDS]\n", stderr);
        return 2;
    }
    if (!(world = as_comm_open(timeout_s, &err))) {
        fprintf(stderr, "comm-tests: %s\n", err.message);
        return err.code == AS_USAGE ? 2 : 1;
    }
    rank = as_comm_rank_info(world)->rank;
    ranks = as_comm_rank_info(world)->ranks;

    const bool ok = open_backend(argv[1]) &&
                    (injects_failure ? run_failure_case(argv[3], (int)victim) : run_cases(argv[2]));
    as_comm_detach(world);
    as_backend_close(backend);
    const bool is_quiet = ok || err.code == AS_CLOSED;
    const int status = is_quiet ? 0 : err.code == AS_USAGE ? 2 : 1;
    if (as_comm_set_outcome(world, ok, &err) && !is_quiet)
        fprintf(stderr, "comm-tests: %s\n", err.message);
    as_comm_close(world, status);
    return status;
}
