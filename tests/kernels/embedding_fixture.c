#include "embedding_fixture.h"

#include "kernels/scalar.h"

#include <stdlib.h>

enum { GUARD = 256, POISON = 0xff }; /* as a float or a half, poison is NaN */

struct builder {
    struct scene *scene;
    struct as_carver slab;
    struct as_bag_table *host_tables, *device_tables;
    struct as_bag_lookup *host_lookups, *device_lookups;
};

static void *take(struct builder *b, size_t count, size_t size)
{
    as_carve(&b->slab, GUARD, 1);
    return as_carve(&b->slab, count, size);
}

static void *on_device(const struct scene *scene, const void *host)
{
    return host ? (char *)scene->memory.data + ((const char *)host - scene->slab) : NULL;
}

static float random_float(double low, double high)
{
    return (float)(low + (high - low) * as_random_real(&rng));
}

static float *take_floats(struct builder *b, size_t count, double low, double high)
{
    float *values = take(b, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = random_float(low, high);
    return values;
}

/* Where a table's array starts on the device. If it has a window, it gets a buffer of its own. */
static void *place_rows(struct scene *scene, const void *host, int64_t first_row, int64_t rows,
                        size_t row_bytes)
{
    if (first_row == 0 || row_bytes == 0)
        return on_device(scene, host);
    CHECK(scene->noutposts < AS_COUNT(scene->outposts));
    struct outpost *post = &scene->outposts[scene->noutposts++];
    *post = (struct outpost){.skipped = (size_t)first_row * row_bytes,
                             .offset = (size_t)((const char *)host - scene->slab),
                             .bytes = (size_t)rows * row_bytes};
    if (!as_buffer_allocate(backend, &post->buffer, post->skipped + post->bytes, &err)) {
        CHECK_OK(err.code == AS_TOO_LARGE);
        scene_close(scene);
        check_skip("too little memory");
    }
    return post->buffer.data;
}

static struct as_bag_lookup make_lookup(struct builder *b, const struct table_case *c,
                                        int64_t first_row, int samples, struct as_random shape)
{
    uint32_t *offsets = take(b, (size_t)samples + 1, sizeof *offsets), count = 0;
    for (int s = 0; s <= samples; s++) {
        if (offsets)
            offsets[s] = count;
        count += s < samples ? (uint32_t)as_random_below(&shape, 2 * (uint64_t)c->bag + 1) : 0;
    }
    uint32_t *ids = take(b, count, sizeof *ids);
    for (uint32_t i = 0; ids && i < count; i++)
        ids[i] = (uint32_t)(as_random_real(&rng) < c->hot ? (first_row + c->rows) / 2
                                                          : random_in(first_row, c->rows - 1));
    return (struct as_bag_lookup){.pooling = c->pooling,
                                  .samples = (uint32_t)samples,
                                  .count = count,
                                  .offsets = offsets,
                                  .ids = ids,
                                  .id_weights = c->weighted ? take_floats(b, count, -2, 2) : NULL};
}

static struct as_bag_table make_table(struct builder *b, const struct table_case *c, int64_t ids,
                                      enum form form)
{
    struct as_bag_table t = {NULL, c->window ? c->window : c->rows, c->dim, c->dtype, c->optimizer};
    const size_t rows = (size_t)t.rows, values = rows * (size_t)t.dim;
    t.weights = take(b, values, as_dtype_bytes(t.dtype));
    for (size_t i = 0; t.weights && i < values; i++)
        as_store_element(t.weights, i, random_float(-1, 1), t.dtype);
    t.first_moment = take_floats(b, rows * (size_t)as_first_moments(t.optimizer, t.dim), -1, 1);
    t.second_moment = take_floats(b, rows * (size_t)as_second_moments(t.optimizer, t.dim), 0.1, 1);
    if (form == SPARSE) {
        t.gradient.capacity = AS_MIN(c->rows, ids);
        t.gradient.rows = take(b, (size_t)t.gradient.capacity, sizeof(uint32_t));
        t.gradient.count = take(b, 1, sizeof(uint32_t));
    }
    if (form != FUSED)
        t.gradient.values =
            take(b, form == DENSE ? values : (size_t)(t.gradient.capacity * t.dim), sizeof(float));
    return t;
}

/* Run twice: without a slab, to find its size, and then to fill it. */
static void build(struct builder *b, const struct table_case *cases, int samples, enum form form,
                  uint64_t seed)
{
    struct scene *scene = b->scene;
    int64_t width = 0, column = 0;
    for (size_t t = 0; t < scene->host.ntables; t++)
        width += (int64_t)cases[t].dim * (1 + cases[t].more_features);
    float *output = take(b, (size_t)(samples * width), sizeof *output);
    float *gradient = take_floats(b, (size_t)(samples * width), -1, 1);

    struct as_bag_lookup *lookup = b->host_lookups;
    for (size_t t = 0; t < scene->host.ntables; t++) {
        const struct table_case *c = &cases[t];
        int64_t ids = 0;
        scene->first_row[t] = c->window ? c->rows - c->window : 0;
        for (int f = 0; f <= c->more_features; f++, lookup++, column += c->dim) {
            *lookup =
                make_lookup(b, c, scene->first_row[t], samples, as_random_stream(seed++, "bags"));
            lookup->table = (int32_t)t;
            lookup->output = output ? output + column : NULL;
            lookup->output_gradient = gradient ? gradient + column : NULL;
            lookup->stride = width;
            ids += lookup->count;
        }
        b->host_tables[t] = make_table(b, c, ids, form);
    }
    take(b, 0, 1);
}

static void mirror(const struct builder *b)
{
    struct scene *scene = b->scene;
    for (size_t i = 0; i < scene->host.ntables; i++) {
        struct as_bag_table t = b->host_tables[i];
        const int64_t first = scene->first_row[i];
        t.weights =
            place_rows(scene, t.weights, first, t.rows, (size_t)t.dim * as_dtype_bytes(t.dtype));
        t.first_moment = place_rows(scene, t.first_moment, first, t.rows,
                                    (size_t)as_first_moments(t.optimizer, t.dim) * sizeof(float));
        t.second_moment = place_rows(scene, t.second_moment, first, t.rows,
                                     (size_t)as_second_moments(t.optimizer, t.dim) * sizeof(float));
        t.gradient = (struct as_row_gradient){
            on_device(scene, t.gradient.values), on_device(scene, t.gradient.rows),
            on_device(scene, t.gradient.count), t.gradient.capacity};
        t.rows += first;
        b->device_tables[i] = t;
    }
    for (size_t i = 0; i < scene->host.nlookups; i++) {
        struct as_bag_lookup l = b->host_lookups[i];
        l.offsets = on_device(scene, l.offsets);
        l.ids = on_device(scene, l.ids);
        l.id_weights = on_device(scene, l.id_weights);
        l.output = on_device(scene, l.output);
        l.output_gradient = on_device(scene, l.output_gradient);
        b->device_lookups[i] = l;
    }
}

void scene_open(struct scene *scene, const struct table_case *tables, size_t ntables, int samples,
                enum form form)
{
    size_t nlookups = 0, scratch;
    for (size_t t = 0; t < ntables; t++)
        nlookups += (size_t)tables[t].more_features + 1;
    struct builder b = {
        scene,
        .host_tables = check_alloc(ntables, sizeof *b.host_tables),
        .device_tables = check_alloc(ntables, sizeof *b.device_tables),
        .host_lookups = check_alloc(nlookups, sizeof *b.host_lookups),
        .device_lookups = check_alloc(nlookups, sizeof *b.device_lookups),
    };
    *scene = (struct scene){{b.host_tables, ntables, b.host_lookups, nlookups},
                            {b.device_tables, ntables, b.device_lookups, nlookups},
                            check_alloc(ntables, sizeof *scene->first_row)};
    const uint64_t seed = as_random_next(&rng);
    build(&b, tables, samples, form, seed);
    scene->bytes = b.slab.used;
    CHECK_OK(AS_NEW(scene->slab, scene->bytes, &err) && AS_NEW(scene->before, scene->bytes, &err));
    b.slab = (struct as_carver){memset(scene->slab, POISON, scene->bytes)};
    build(&b, tables, samples, form, seed);

    CHECK_OK(as_buffer_allocate(backend, &scene->memory, scene->bytes, &err));
    mirror(&b);
    CHECK_OK(as_bags_scratch_bytes(backend, &scene->device, &scratch, &err));
    CHECK_OK(as_buffer_allocate(backend, &scene->scratch, scratch + GUARD, &err));
    CHECK_OK(backend->ops->upload(backend, (char *)scene->scratch.data + scratch, scene->slab,
                                  GUARD, &err));
    CHECK_OK(scene->bound = as_bags_bind(backend, &scene->device, scene->scratch.data, &err));
    scene_send(scene);
}

void scene_close(struct scene *scene)
{
    as_bags_unbind(scene->bound);
    while (scene->noutposts > 0)
        as_buffer_free(backend, &scene->outposts[--scene->noutposts].buffer);
    as_buffer_free(backend, &scene->memory);
    as_buffer_free(backend, &scene->scratch);
    free(scene->slab);
    free(scene->before);
}

void scene_send(struct scene *scene)
{
    memcpy(scene->before, scene->slab, scene->bytes);
    CHECK_OK(backend->ops->upload(backend, scene->memory.data, scene->slab, scene->bytes, &err));
    for (const struct outpost *p = scene->outposts; p < scene->outposts + scene->noutposts; p++)
        CHECK_OK(backend->ops->upload(backend, (char *)p->buffer.data + p->skipped,
                                      scene->slab + p->offset, p->bytes, &err));
}

void scene_fetch(struct scene *scene)
{
    char guard[GUARD];
    CHECK_OK(backend->ops->download(backend, scene->slab, scene->memory.data, scene->bytes, &err));
    for (const struct outpost *p = scene->outposts; p < scene->outposts + scene->noutposts; p++)
        CHECK_OK(backend->ops->download(backend, scene->slab + p->offset,
                                        (char *)p->buffer.data + p->skipped, p->bytes, &err));
    CHECK_OK(backend->ops->download(
        backend, guard, (char *)scene->scratch.data + scene->scratch.bytes - GUARD, GUARD, &err));
    CHECK_THAT(memcmp(guard, scene->before, GUARD) == 0, "the scratch space was overrun");
}

void scene_allow(struct scene *scene, const void *data, size_t bytes)
{
    memcpy(scene->before + ((const char *)data - scene->slab), data, bytes);
}

void scene_check_rest(const struct scene *scene)
{
    CHECK_THAT(memcmp(scene->slab, scene->before, scene->bytes) == 0,
               "memory changed that should not have");
}
