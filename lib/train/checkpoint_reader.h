/* Reads any slice of a saved parameter from a set of memory-mapped files.
 *
 * A tensor's name is the prefix of its role followed by the parameter's name. A tensor that holds
 * only a slice also has its rows and columns appended, as [FIRST:END,FIRST:END]. So the file of a
 * single-rank run is a plain state dict, and a checkpoint loads under any world size and
 * sharding. */
#ifndef AS_TRAIN_CHECKPOINT_READER_H
#define AS_TRAIN_CHECKPOINT_READER_H

#include "formats/safetensors.h"
#include "train/model.h"

#define AS_WEIGHTS_KIND "autoshard-checkpoint"
#define AS_WEIGHTS_VERSION 1

enum as_tensor_role {
    AS_ROLE_WEIGHTS,
    AS_ROLE_EXP_AVG, /* Adam's first and second moments */
    AS_ROLE_EXP_AVG_SQ,
    AS_ROLE_SUM,     /* Adagrad's sum of squares for each weight */
    AS_ROLE_ROW_SUM, /* row-wise Adagrad's: one per row, the mean over the slice's columns */
    /* Error feedback. Each rank saves a full one, so read these files one at a time. */
    AS_ROLE_RESIDUAL,
    AS_ROLES
};
extern const char *const as_role_prefixes[AS_ROLES];

/* A zeroed reader is empty. */
struct as_checkpoint_reader {
    struct as_checkpoint_slice *slices;
    size_t count, capacity;
    bool is_sorted;
    struct as_checkpoint_file *files;
    struct as_mem_arena arena;
};

/* Adds a safetensors file, or a state dict from torch.save. Free the reader after a failure too. */
bool as_checkpoint_reader_add(struct as_checkpoint_reader *reader, const char *path,
                              struct as_error *err);
/* Of the file that was added last. Returns NULL if the key is absent. */
const char *as_checkpoint_reader_metadata(const struct as_checkpoint_reader *reader,
                                          const char *key);
void as_checkpoint_reader_free(struct as_checkpoint_reader *reader);

/* Sets *has to whether the tensor was saved. Fails if its slices do not cover it exactly once. */
bool as_checkpoint_reader_has(struct as_checkpoint_reader *reader,
                              const struct as_parameter *parameter, enum as_tensor_role role,
                              bool *has, struct as_error *err);

/* Reads a slice of a tensor that as_checkpoint_reader_has found, and fails on a wrong checksum or a
 * value that is not finite. AS_ROLE_ROW_SUM yields one value per row. */
bool as_checkpoint_reader_read(struct as_checkpoint_reader *reader,
                               const struct as_parameter *parameter, enum as_tensor_role role,
                               struct as_range rows, struct as_range cols, float *out,
                               struct as_error *err);

/* Lists the saved weights that as_checkpoint_reader_has was never asked for, and counts them. */
size_t as_checkpoint_reader_unexpected(const struct as_checkpoint_reader *reader,
                                       struct as_strbuf *names);

#endif
