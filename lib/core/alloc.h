/* Checked allocation, and pools for the many small things that share one lifetime. */
#ifndef AS_CORE_ALLOC_H
#define AS_CORE_ALLOC_H

#include "core/error.h"

/* `count` zeroed items, to be given to free(). A count of 0 is no failure. */
void *as_alloc(size_t count, size_t size, struct as_error *err);

/* Makes room for `needed` items in an array that has room for *capacity, and returns where it now
 * is. New items are not zeroed. After a failure the old array still stands. */
void *as_grow(void *items, size_t *capacity, size_t needed, size_t size, struct as_error *err);

/* A zeroed pool is empty. as_mem_arena_clear frees all that came from it, and leaves it empty. */
struct as_mem_arena {
    struct as_mem_arena_block *last;
};

void *as_mem_arena_alloc(struct as_mem_arena *pool, size_t count, size_t size, struct as_error *err);
char *as_mem_arena_copy(struct as_mem_arena *pool, const char *text, size_t length, struct as_error *err);
char *as_mem_arena_format(struct as_mem_arena *pool, struct as_error *err, const char *format, ...)
    AS_PRINTF(3);
void as_mem_arena_clear(struct as_mem_arena *pool);

/* Points `pointer` at `count` zeroed items of its type, and says whether that worked. */
#define AS_NEW(pointer, count, err)                                                                \
    (((pointer) = as_alloc((size_t)(count), sizeof(__typeof__(*(pointer))), err)) != NULL)
#define AS_ARENA_NEW(pool, pointer, count, err)                                                     \
    (((pointer) = as_mem_arena_alloc(pool, (size_t)(count), sizeof(__typeof__(*(pointer))), err)) !=    \
     NULL)

#endif
