#include "train/batch_file.h"

#include "formats/safetensors.h"

static bool add_vector(struct as_safetensors_writer *writer, const char *name, size_t feature,
                       enum as_tensor_dtype element, const void *data, int64_t count,
                       struct as_error *err)
{
    char numbered[48];
    snprintf(numbered, sizeof numbered, "%s.%zu", name, feature);
    return !data || as_safetensors_add(
                        writer, &(struct as_tensor){numbered, element, 1, {count}, data}, err);
}

bool as_batch_save(const struct as_worker *w, int64_t iteration, int64_t pass, struct as_error *err)
{
    const struct as_source *source = w->recipe->source;
    const struct as_batch *batch = &w->training.batch;
    const char *folder = w->recipe->options->save_batches;
    const struct as_tensor labels = {"labels", AS_F32, 1, {batch->samples}, batch->labels},
                           numbers = {"dense",
                                      AS_F32,
                                      2,
                                      {batch->samples, source->nnumbers},
                                      batch->numbers};
    char name[96], path[PATH_MAX];
    struct as_file file = {0};
    struct as_safetensors_writer writer = {0};
    snprintf(name, sizeof name, "%" PRId64 "-%" PRId64 "-%d.safetensors", iteration, pass,
             w->state.rank);
    bool ok = as_make_folders(folder, err) && as_path_join(path, folder, name, err) &&
              as_file_create(&file, path, err);
    if (ok)
        as_safetensors_begin(&writer, &file, "autoshard-batch", 1,
                             2 + 3 * (int64_t)source->nfeatures);
    ok = ok && as_safetensors_add(&writer, &labels, err) &&
         as_safetensors_add(&writer, &numbers, err);
    for (size_t f = 0; ok && f < source->nfeatures; f++) {
        const struct as_ids *ids = &batch->features[f];
        ok = add_vector(&writer, "offsets", f, AS_I32, ids->offsets, ids->samples + 1, err) &&
             add_vector(&writer, "ids", f, AS_U32, ids->ids, ids->count, err) &&
             add_vector(&writer, "id_weights", f, AS_F32, batch->id_weights[f], ids->count, err);
    }
    ok = ok && as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}
