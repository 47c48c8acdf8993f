/* Writes trace.safetensors, and computes its fingerprint. */
#include "sharding/dataset/trace.h"

#include "core/number.h"
#include "core/random.h"

void as_trace_writer_begin(struct as_trace_writer *writer, struct as_file *file, int64_t ntables)
{
    *writer = (struct as_trace_writer){0};
    as_safetensors_begin(&writer->tensors, file, AS_TRACE_KIND, AS_TRACE_VERSION, 2 * ntables);
}

static bool add_tensor(struct as_trace_writer *writer, const char *prefix, const uint32_t *values,
                       int64_t count, struct as_error *err)
{
    char name[64];
    uint64_t sum = 0;
    snprintf(name, sizeof name, "%s.%" PRId64, prefix, writer->ntables);
    for (int64_t i = 0; i < count; i++)
        sum += as_mix((uint64_t)i << 32 | values[i]);
    writer->hash = as_hash(writer->hash, sum);
    return as_safetensors_add_vector(&writer->tensors, name, AS_U32, (size_t)count, values, err);
}

bool as_trace_writer_add(struct as_trace_writer *writer, const struct as_ids *ids,
                         struct as_error *err)
{
    bool ok = add_tensor(writer, "offsets", ids->offsets, (int64_t)ids->samples + 1, err) &&
              add_tensor(writer, "ids", ids->ids, ids->count, err);
    writer->samples = ids->samples;
    writer->ntables++;
    return ok;
}

bool as_trace_writer_finish(struct as_trace_writer *writer, struct as_error *err)
{
    snprintf(writer->fingerprint, sizeof writer->fingerprint, "%016" PRIx64, writer->hash);
    as_safetensors_add_metadata(&writer->tensors, "tables", as_real((double)writer->ntables).text);
    as_safetensors_add_metadata(&writer->tensors, "batch_size",
                                as_real((double)writer->samples).text);
    as_safetensors_add_metadata(&writer->tensors, "fingerprint", writer->fingerprint);
    return as_safetensors_finish(&writer->tensors, err);
}

void as_trace_writer_free(struct as_trace_writer *writer)
{
    as_safetensors_writer_free(&writer->tensors);
}
