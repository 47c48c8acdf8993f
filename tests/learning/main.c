/* Usage: learning-tests [FILTER], from the top of the source tree. These tests need OpenBLAS, so
 * they are separate from the unit tests, which must run on a GPU host without it. */
#include "tests/learning/reference.h"

struct as_dense dense;

int main(int argc, char **argv)
{
    if (!as_dense_open_cpu(&dense, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    check_run("learning", argc > 1 ? argv[1] : NULL);
    as_dense_close(&dense);
    return check_finish();
}
