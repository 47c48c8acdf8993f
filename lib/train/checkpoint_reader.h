/* Stored values of parameters: rectangles of them, in any number of mapped files.
 *
 * A tensor is named PREFIX + the parameter's name, where the prefix says which of its values it
 * holds. If it is only part of them, [FIRST:END,FIRST:END] follows, with its rows and columns. So a
 * file that one rank wrote reads as a state dict, and any ranks can load what any others saved. */
#ifndef AS_TRAIN_CHECKPOINT_READER_H
#define AS_TRAIN_CHECKPOINT_READER_H

#include "formats/safetensors.h"
#include "train/model.h"

#define AS_WEIGHTS_KIND "autoshard-checkpoint"
#define AS_WEIGHTS_VERSION 1

enum as_tensor_role {
    AS_ROLE_WEIGHTS,
    AS_ROLE_EXP_AVG, /* Adam's moments */
    AS_ROLE_EXP_AVG_SQ,
    AS_ROLE_SUM,      /* Adagrad's squares, for each weight */
    AS_ROLE_ROW_SUM,  /* or for each row: their mean over the rectangle's columns */
    AS_ROLE_RESIDUAL, /* of compression. Each rank has a whole one, so load one file at a time. */
    AS_ROLES
};
extern const char *const as_role_prefixes[AS_ROLES];

/* A zeroed one is empty. */
struct as_checkpoint_reader {
    struct as_checkpoint_slice *items;
    size_t count, capacity;
    bool is_sorted;
    struct as_checkpoint_file *files;
    struct as_pool pool;
};

/* A safetensors file, or a state dict that torch.save wrote. Free the stash after a failure too. */
bool as_checkpoint_reader_add(struct as_checkpoint_reader *stash, const char *path, struct as_error *err);
void as_checkpoint_reader_free(struct as_checkpoint_reader *stash);

/* Whether it has any of those values. Fails if they do not cover the parameter exactly. */
bool as_checkpoint_reader_has(struct as_checkpoint_reader *stash, const struct as_parameter *parameter, enum as_tensor_role role,
                  bool *has, struct as_error *err);

/* A rectangle of values that it has, which must all be finite. Row sums give one for each row. */
bool as_checkpoint_reader_read(const struct as_checkpoint_reader *stash, const struct as_parameter *parameter,
                   enum as_tensor_role role, struct as_range rows, struct as_range cols, float *out,
                   struct as_error *err);

/* The names of the weights that as_checkpoint_reader_has was never asked for; returns how many. */
size_t as_checkpoint_reader_unexpected(const struct as_checkpoint_reader *stash, struct as_text *names);

#endif
