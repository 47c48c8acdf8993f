/* Checked allocation, and arenas for the many objects that share one lifetime. */
#ifndef AS_CORE_ALLOC_H
#define AS_CORE_ALLOC_H

#include "core/error.h"

/* Returns `count` zeroed items, which the caller passes to free(). A count of 0 is allowed. */
void *as_alloc(size_t count, size_t size, struct as_error *err);

/* Grows an array of *capacity items to hold at least `needed`, and returns its new address. New
 * items are not zeroed. After a failure the old array is still valid. */
void *as_grow(void *items, size_t *capacity, size_t needed, size_t size, struct as_error *err);

/* A zeroed arena is empty. Clearing it frees all of its allocations, and leaves it empty. */
struct as_mem_arena {
    struct as_mem_arena_block *last;
};

void *as_mem_arena_alloc(struct as_mem_arena *arena, size_t count, size_t size,
                         struct as_error *err);
char *as_mem_arena_copy(struct as_mem_arena *arena, const char *text, size_t length,
                        struct as_error *err);
char *as_mem_arena_format(struct as_mem_arena *arena, struct as_error *err, const char *format, ...)
    AS_PRINTF(3);
void as_mem_arena_clear(struct as_mem_arena *arena);

/* Points `pointer` at `count` zeroed items of its type. Evaluates to false on failure. */
#define AS_NEW(pointer, count, err)                                                                \
    (((pointer) = as_alloc((size_t)(count), sizeof(__typeof__(*(pointer))), err)) != NULL)
#define AS_ARENA_NEW(arena, pointer, count, err)                                                   \
    (((pointer) = as_mem_arena_alloc(arena, (size_t)(count), sizeof(__typeof__(*(pointer))),       \
                                     err)) != NULL)

/* Calls as_grow and updates `pointer`. Evaluates to false on failure, and then changes nothing. */
#define AS_GROW(pointer, capacity, needed, err)                                                    \
    __extension__({                                                                                \
        void *grown_ = as_grow(pointer, &(capacity), needed, sizeof(__typeof__(*(pointer))), err); \
        (pointer) = grown_ ? grown_ : (pointer);                                                   \
        grown_ != NULL;                                                                            \
    })

#endif
