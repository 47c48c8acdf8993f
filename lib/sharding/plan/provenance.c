/* Collects, compares and stores the provenance of timings. */
#include "sharding/plan/provenance.h"

#include "core/json_writer.h"
#include "core/number.h"

#include <stdlib.h>
#include <string.h>

#define UNKNOWN "unknown"

static const struct {
    const char *key, *description;
    const char *option; /* that sets it, if any */
    const char *absent; /* its value in a file that does not state it */
} fields[AS_PROVENANCE_FIELDS] = {
    [AS_PROVENANCE_HARDWARE] = {"hardware", "hardware", "--hardware"},
    [AS_PROVENANCE_BACKEND] = {"backend", "backend", "--backend"},
    [AS_PROVENANCE_KERNELS] = {"kernels", "kernels"},
    [AS_PROVENANCE_THREADS] = {"threads", "thread count"},
    [AS_PROVENANCE_BATCH] = {"batch_size", "batch size", "--batch-size"},
    [AS_PROVENANCE_DTYPE] = {"dtype", "precision", "--dtype"},
    [AS_PROVENANCE_OPTIMIZER] = {"optimizer", "optimizer"},
    [AS_PROVENANCE_LOOKUPS] = {"lookups", "kind of lookup", .absent = "pooled"},
    [AS_PROVENANCE_MODE] = {"mode", "mode", .absent = "training"},
};

void as_provenance_set(struct as_provenance *provenance, enum as_provenance_field which,
                       const char *value)
{
    snprintf(provenance->values[which], sizeof *provenance->values, "%s",
             value && strcmp(value, UNKNOWN) != 0 ? value : "");
}

static bool set_contains(const char *list, const char *item, size_t length)
{
    for (size_t size; *list; list += size + (list[size] == ','))
        if ((size = strcspn(list, ",")) == length && memcmp(list, item, length) == 0)
            return true;
    return false;
}

/* Adds the missing `items` to a comma-separated set, while they fit. True if any was missing. */
static bool set_union(char list[256], const char *items)
{
    bool was_missing = false;
    for (size_t size; *items; items += size + (items[size] == ',')) {
        const size_t length = strlen(list);
        if (set_contains(list, items, size = strcspn(items, ",")))
            continue;
        was_missing = true;
        if (length + size + 2 <= 256)
            snprintf(list + length, 256 - length, "%s%.*s", length ? "," : "", (int)size, items);
    }
    return was_missing;
}

void as_provenance_of_task(struct as_provenance *provenance, const struct as_task *task)
{
    as_provenance_set(provenance, AS_PROVENANCE_BATCH, as_real((double)task->batch_size).text);
    as_provenance_set(provenance, AS_PROVENANCE_DTYPE, NULL);
    as_provenance_set(provenance, AS_PROVENANCE_OPTIMIZER, NULL);
    as_provenance_set(provenance, AS_PROVENANCE_LOOKUPS, NULL);
    as_provenance_set(provenance, AS_PROVENANCE_MODE,
                      task->is_inference ? "inference" : "training");
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
        set_union(provenance->values[AS_PROVENANCE_DTYPE], as_table_dtype_name(t));
        set_union(provenance->values[AS_PROVENANCE_OPTIMIZER], as_optimizer_names[t->optimizer]);
        set_union(provenance->values[AS_PROVENANCE_LOOKUPS],
                  t->pooling == AS_UNPOOLED ? "unpooled" : "pooled");
    }
}

static void set_threads(struct as_provenance *provenance, int64_t threads)
{
    as_provenance_set(provenance, AS_PROVENANCE_THREADS,
                      threads ? as_real((double)threads).text : NULL);
}

void as_provenance_of_backend(struct as_provenance *provenance, const struct as_backend *backend)
{
    as_provenance_set(provenance, AS_PROVENANCE_HARDWARE, backend->hardware);
    as_provenance_set(provenance, AS_PROVENANCE_BACKEND, backend->name);
    as_provenance_set(provenance, AS_PROVENANCE_KERNELS, backend->kernels);
    set_threads(provenance, backend->threads);
}

bool as_provenance_read(struct as_provenance *provenance, const cJSON *object, struct as_error *err)
{
    int64_t threads = 0;
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_THREADS; f++) {
        const char *value = NULL;
        if (!as_json_string(object, fields[f].key, &value, err))
            return false;
        as_provenance_set(provenance, f, value);
    }
    if (!as_json_int(object, "threads", 0, INT32_MAX, &threads, err))
        return false;
    set_threads(provenance, threads);
    return true;
}

bool as_provenance_merge(struct as_provenance *all, const struct as_provenance *more,
                         struct as_error *err)
{
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_FIELDS; f++) {
        const char *earlier = all->values[f], *now = more->values[f];
        if (!*earlier != !*now)
            return as_fail(err, AS_BAD_INPUT,
                           "the %s is %s here and %s before; if it is the same, say so %s%s",
                           fields[f].description, *now ? now : "not stated",
                           *earlier ? earlier : "not stated",
                           fields[f].option ? "with " : "in every record",
                           fields[f].option ? fields[f].option : "");
        if (f >= AS_PROVENANCE_BATCH)
            set_union(all->values[f], now);
        else if (strcmp(earlier, now) != 0)
            return as_fail(err, AS_BAD_INPUT,
                           "mixed hardware: the %s is %s here and %s before; a model is for one "
                           "kind of device, so fit one for each",
                           fields[f].description, now, earlier);
    }
    return true;
}

void as_provenance_warn(const struct as_provenance *fitted, const struct as_provenance *use,
                        const char *name, const struct as_observer *observer)
{
    struct as_provenance both = *fitted; /* scratch for set_union */
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_FIELDS; f++) {
        const char *then = fitted->values[f], *now = use->values[f];
        if (*then && *now &&
            (f < AS_PROVENANCE_BATCH ? strcmp(then, now) != 0 : set_union(both.values[f], now)))
            as_warn(observer, "%s was fitted for the %s %s, and is used here for %s", name,
                    fields[f].description, then, now);
    }
}

static void emit_field(const struct as_provenance *provenance, enum as_provenance_field f,
                       struct as_strbuf *out)
{
    const char *value = provenance->values[f];
    if ((f == AS_PROVENANCE_THREADS || f == AS_PROVENANCE_BATCH) && as_is_number(value))
        as_json_put_real(out, fields[f].key, strtod(value, NULL));
    else
        as_json_put_string(out, fields[f].key, *value ? value : UNKNOWN);
}

void as_provenance_emit_machine(const struct as_provenance *provenance, struct as_strbuf *out)
{
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_BATCH; f++)
        if (*provenance->values[f])
            emit_field(provenance, f, out);
}

void as_provenance_emit(const struct as_provenance *provenance, struct as_strbuf *out)
{
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_FIELDS; f++)
        emit_field(provenance, f, out);
}

void as_provenance_save(const struct as_provenance *provenance,
                        struct as_safetensors_writer *writer)
{
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_FIELDS; f++)
        as_safetensors_add_metadata(writer, fields[f].key,
                                    *provenance->values[f] ? provenance->values[f] : UNKNOWN);
}

void as_provenance_load(struct as_provenance *provenance, const struct as_safetensors *file)
{
    for (enum as_provenance_field f = 0; f < AS_PROVENANCE_FIELDS; f++) {
        const char *value = as_safetensors_metadata(file, fields[f].key);
        as_provenance_set(provenance, f, value ? value : fields[f].absent);
    }
}
