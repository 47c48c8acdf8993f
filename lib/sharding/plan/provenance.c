#include "sharding/plan/provenance.h"

#include "core/emit.h"
#include "core/number.h"

#include <stdlib.h>
#include <string.h>

#define UNKNOWN "unknown"

static const struct {
    const char *key, *words;
    const char *option; /* that states it */
} known[AS_PROVENANCE_FIELDS] = {
    {"hardware", "hardware", "--hardware"},
    {"backend", "backend", "--backend"},
    {"kernels", "kernels"},
    {"threads", "thread count"},
    {"batch_size", "batch size", "--batch-size"},
    {"dtype", "precision", "--dtype"},
    {"optimizer", "optimizer"},
};

void as_provenance_set(struct as_provenance *conditions, enum as_provenance_field which, const char *value)
{
    snprintf(conditions->values[which], sizeof *conditions->values, "%s",
             value && strcmp(value, UNKNOWN) != 0 ? value : "");
}

static bool lists(const char *list, const char *item, size_t length)
{
    for (size_t size; *list; list += size + (list[size] == ','))
        if ((size = strcspn(list, ",")) == length && memcmp(list, item, length) == 0)
            return true;
    return false;
}

/* Appends those of `items` that the list lacks, while it has room, and says whether there are any.
 */
static bool unite(char list[256], const char *items)
{
    bool lacked = false;
    for (size_t size; *items; items += size + (items[size] == ',')) {
        const size_t length = strlen(list);
        if (lists(list, items, size = strcspn(items, ",")))
            continue;
        lacked = true;
        if (length + size + 2 <= 256)
            snprintf(list + length, 256 - length, "%s%.*s", length ? "," : "", (int)size, items);
    }
    return lacked;
}

void as_provenance_of_task(struct as_provenance *conditions, const struct as_task *task)
{
    as_provenance_set(conditions, AS_PROVENANCE_BATCH, as_real((double)task->batch_size).text);
    as_provenance_set(conditions, AS_PROVENANCE_DTYPE, NULL);
    as_provenance_set(conditions, AS_PROVENANCE_OPTIMIZER, NULL);
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
        unite(conditions->values[AS_PROVENANCE_DTYPE], as_dtype_names[t->dtype]);
        unite(conditions->values[AS_PROVENANCE_OPTIMIZER], as_optimizer_names[t->optimizer]);
    }
}

static void set_threads(struct as_provenance *conditions, int64_t threads)
{
    as_provenance_set(conditions, AS_PROVENANCE_THREADS, threads ? as_real((double)threads).text : NULL);
}

void as_provenance_of_backend(struct as_provenance *conditions, const struct as_backend *backend)
{
    as_provenance_set(conditions, AS_PROVENANCE_HARDWARE, backend->hardware);
    as_provenance_set(conditions, AS_PROVENANCE_BACKEND, backend->name);
    as_provenance_set(conditions, AS_PROVENANCE_KERNELS, backend->kernels);
    set_threads(conditions, backend->threads);
}

bool as_provenance_read(struct as_provenance *conditions, const cJSON *object, struct as_error *err)
{
    int64_t threads = 0;
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_THREADS; c++) {
        const char *value = NULL;
        if (!as_json_string(object, known[c].key, &value, err))
            return false;
        as_provenance_set(conditions, c, value);
    }
    if (!as_json_int(object, "threads", 0, INT32_MAX, &threads, err))
        return false;
    set_threads(conditions, threads);
    return true;
}

bool as_provenance_merge(struct as_provenance *all, const struct as_provenance *more,
                         struct as_error *err)
{
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_FIELDS; c++) {
        const char *earlier = all->values[c], *now = more->values[c];
        if (!*earlier != !*now)
            return as_fail(err, AS_BAD_INPUT,
                           "the %s is %s here and %s before; if it is the same, say so %s%s",
                           known[c].words, *now ? now : "not stated",
                           *earlier ? earlier : "not stated",
                           known[c].option ? "with " : "in every record",
                           known[c].option ? known[c].option : "");
        if (c >= AS_PROVENANCE_BATCH)
            unite(all->values[c], now);
        else if (strcmp(earlier, now) != 0)
            return as_fail(err, AS_BAD_INPUT,
                           "mixed hardware: the %s is %s here and %s before; a model is for one "
                           "kind of device, so fit one for each",
                           known[c].words, now, earlier);
    }
    return true;
}

void as_provenance_warn(const struct as_provenance *fitted, const struct as_provenance *use,
                        const char *name, const struct as_observer *observer)
{
    struct as_provenance both = *fitted;
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_FIELDS; c++) {
        const char *then = fitted->values[c], *now = use->values[c];
        if (*then && *now &&
            (c < AS_PROVENANCE_BATCH ? strcmp(then, now) != 0 : unite(both.values[c], now)))
            as_notice(observer, "%s was fitted for the %s %s, and is used here for %s", name,
                      known[c].words, then, now);
    }
}

static void emit_one(const struct as_provenance *conditions, enum as_provenance_field c,
                     struct as_text *out)
{
    const char *value = conditions->values[c];
    if ((c == AS_PROVENANCE_THREADS || c == AS_PROVENANCE_BATCH) && as_is_number(value))
        as_emit_real(out, known[c].key, strtod(value, NULL));
    else
        as_emit_string(out, known[c].key, *value ? value : UNKNOWN);
}

void as_provenance_emit_machine(const struct as_provenance *conditions, struct as_text *out)
{
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_BATCH; c++)
        if (*conditions->values[c])
            emit_one(conditions, c, out);
}

void as_provenance_emit(const struct as_provenance *conditions, struct as_text *out)
{
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_FIELDS; c++)
        emit_one(conditions, c, out);
}

void as_provenance_save(const struct as_provenance *conditions,
                        struct as_safetensors_writer *writer)
{
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_FIELDS; c++)
        as_safetensors_add_metadata(writer, known[c].key,
                                    *conditions->values[c] ? conditions->values[c] : UNKNOWN);
}

void as_provenance_load(struct as_provenance *conditions, const struct as_safetensors *file)
{
    for (enum as_provenance_field c = 0; c < AS_PROVENANCE_FIELDS; c++)
        as_provenance_set(conditions, c, as_safetensors_metadata(file, known[c].key));
}
