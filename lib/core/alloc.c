/* Checked heap allocation, growing arrays and arenas. */
#include "core/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each allocation is its own malloc, so that the sanitizers still see every overrun. */
struct as_mem_arena_block {
    struct as_mem_arena_block *previous;
    max_align_t data[];
};

static void *out_of_memory(size_t count, size_t size, struct as_error *err)
{
    as_error_set(err, AS_TOO_LARGE, "out of memory: cannot allocate %.1f MiB",
                 (double)count * (double)size / AS_MIB);
    return NULL;
}

static bool overflows(size_t count, size_t size)
{
    return size != 0 && count > SIZE_MAX / 4 / size;
}

void *as_alloc(size_t count, size_t size, struct as_error *err)
{
    void *items = overflows(count, size) ? NULL : calloc(AS_MAX(count * size, 1), 1);
    return items ? items : out_of_memory(count, size, err);
}

void *as_grow(void *items, size_t *capacity, size_t needed, size_t size, struct as_error *err)
{
    if (items && needed <= *capacity)
        return items;
    size_t count = AS_MAX(needed, *capacity + *capacity / 2 + 16);
    void *moved = overflows(count, size) ? NULL : realloc(items, count * size);
    if (!moved)
        return out_of_memory(count, size, err);
    *capacity = count;
    return moved;
}

void *as_mem_arena_alloc(struct as_mem_arena *arena, size_t count, size_t size,
                         struct as_error *err)
{
    if (overflows(count, size))
        return out_of_memory(count, size, err);
    struct as_mem_arena_block *block = as_alloc(sizeof *block + count * size, 1, err);
    if (!block)
        return NULL;
    block->previous = arena->last;
    arena->last = block;
    return block->data;
}

char *as_mem_arena_copy(struct as_mem_arena *arena, const char *text, size_t length,
                        struct as_error *err)
{
    char *copy = as_mem_arena_alloc(arena, length + 1, 1, err);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *as_mem_arena_format(struct as_mem_arena *arena, struct as_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);

    char *text = as_mem_arena_alloc(arena, size, 1, err);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void as_mem_arena_clear(struct as_mem_arena *arena)
{
    while (arena->last) {
        struct as_mem_arena_block *block = arena->last;
        arena->last = block->previous;
        free(block);
    }
}
