/* A scene: one case's tables and bags, laid out on a backend with guard bytes between all buffers,
 * and mirrored on the host. */
#ifndef AS_TESTS_KERNELS_EMBEDDING_FIXTURE_H
#define AS_TESTS_KERNELS_EMBEDDING_FIXTURE_H

#include "kernels/backend.h"
#include "tests/check.h"

/* The backend under test. */
extern struct as_backend *backend;

struct table_case {
    int64_t rows;
    int dim;
    enum as_dtype dtype;
    enum as_optimizer optimizer;
    int bag; /* bags have 0 to twice this many ids */
    enum as_pooling pooling;
    bool weighted;
    double hot;        /* the share of the ids that go to one row */
    int more_features; /* -1 leaves the table without lookups */
    int64_t window;    /* if not 0, only this many last rows are used, or even written */
};

enum form { FUSED, SPARSE, DENSE };

/* Memory that the kernels reach through another pointer than the slab's. */
struct outpost {
    struct as_buffer buffer;
    size_t skipped, offset, bytes;
};

struct scene {
    /* The same call twice. On the host a table has only its window, and `first_row` rows before it
     * are left out. */
    struct as_bags host, device;
    int64_t *first_row;

    char *slab, *before; /* `before` is the slab as it was last sent */
    size_t bytes;
    struct as_buffer memory, scratch;
    struct outpost outposts[8];
    size_t noutposts;
    struct as_bound_bags *bound;
};

/* Skips the test if the backend lacks the memory. */
void scene_open(struct scene *scene, const struct table_case *tables, size_t ntables, int samples,
                enum form form);
void scene_close(struct scene *scene);

void scene_send(struct scene *scene);
void scene_fetch(struct scene *scene);

/* Lets these bytes of the slab differ from `before`; then checks that no others do. */
void scene_allow(struct scene *scene, const void *data, size_t bytes);
void scene_check_rest(const struct scene *scene);

/* reference.c: plain double-precision loops. Each checks the slab against what `before` calls for,
 * and allows the bytes that it has checked. */
void check_forward(struct scene *scene);
void check_gradients(struct scene *scene);
void check_update(struct scene *scene, const struct as_step_config *step);

#endif
