/* kernel-tests cpu|cuda [FILTER] runs the cases on every CPU instruction set that this machine has,
 * or on the first GPU. Each case compares a kernel with a plain loop in double precision, and
 * checks that no other memory changed. The *_cases.c files hold the cases, and the two fixtures
 * their buffers. */
#include "dense_fixture.h"
#include "embedding_fixture.h"

#include <stdio.h>

struct as_backend *backend;

static void run_on(struct as_backend *opened, const char *filter)
{
    char heading[400];
    backend = opened;
    snprintf(heading, sizeof heading, "%s, %s", opened->threads ? "CPU" : opened->hardware,
             opened->kernels);
    if (opened->threads > 1)
        snprintf(heading, sizeof heading, "CPU, %s, %d threads", opened->kernels, opened->threads);
    dense_fixture_open(opened);
    check_run(heading, filter);
    dense_fixture_close();
    as_backend_close(opened);
}

int main(int argc, char **argv)
{
    static const char *const isas[] = {"portable", "avx2", "avx512"};
    const char *filter = argc > 2 ? argv[2] : NULL;
    struct as_backend *opened;
    if (argc > 1 && strcmp(argv[1], "cpu") == 0) {
        for (size_t i = 0; i < AS_COUNT(isas); i++) {
            for (int threads = 1; threads <= 3; threads += 2) {
                if ((opened = as_cpu_open(threads, isas[i], &err)))
                    run_on(opened, filter);
                else
                    printf("not run: %s\n", err.message);
            }
        }
    } else if (argc > 1 && strcmp(argv[1], "cuda") == 0) {
        if ((opened = as_cuda_open(0, &err)))
            run_on(opened, filter);
        else
            printf("not run: %s\n", err.message);
    } else {
        fputs("usage: kernel-tests cpu|cuda [FILTER]\n", stderr);
        return 2;
    }
    return check_finish();
}
