/* A binary min-heap of 64-bit keys. The caller owns the array and its count. The functions are
 * inline because the graph simulator calls them in its inner loop. */
#ifndef AS_CORE_HEAP_H
#define AS_CORE_HEAP_H

#include "core/core.h"

/* `count` is the size before the push: as_heap_push(heap, count++, key). */
static inline void as_heap_push(uint64_t *heap, size_t count, uint64_t key)
{
    size_t at = count;
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
}

/* `count` is the size after the pop: as_heap_pop(heap, --count). */
static inline uint64_t as_heap_pop(uint64_t *heap, size_t count)
{
    const uint64_t least = heap[0], last = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

#endif
