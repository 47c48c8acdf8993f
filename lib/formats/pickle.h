/* Parses Python's pickle format as plain data. Nothing is imported or called: the few globals that
 * torch.save writes for tensors and NumPy scalars are recognised, and any other is refused. */
#ifndef AS_FORMATS_PICKLE_H
#define AS_FORMATS_PICKLE_H

#include "core/alloc.h"

#define AS_PICKLE_MAX_RANK 4

enum as_pickle_type {
    AS_PICKLE_OTHER, /* None, or an integer beyond 64 bits */
    AS_PICKLE_INT,   /* or a bool */
    AS_PICKLE_FLOAT, /* Python's or NumPy's */
    AS_PICKLE_STRING,
    AS_PICKLE_LIST, /* or a tuple */
    AS_PICKLE_DICT, /* items holds keys and values alternately */
    AS_PICKLE_GLOBAL,
    AS_PICKLE_TENSOR,
    AS_PICKLE_STORAGE,
};

enum as_torch_kind { AS_TORCH_NOT_INTEGER, AS_TORCH_SIGNED, AS_TORCH_UNSIGNED };

/* A PyTorch storage: a flat array that the container file holds outside the pickle. */
struct as_torch_storage {
    const char *key, *type; /* the type as PyTorch names it: LongStorage */
    enum as_torch_kind kind;
    int64_t count, element_bytes;
    int64_t position; /* byte offset in the file; -1 until the container locates it */
};

/* A tensor: a strided view of a storage. The offset and strides count elements, and the view has
 * been checked to lie inside the storage. */
struct as_torch_view {
    const struct as_torch_storage *storage;
    enum as_torch_kind kind;
    int64_t element_bytes; /* the storage's, unless that is untyped */
    int64_t offset, shape[AS_PICKLE_MAX_RANK], strides[AS_PICKLE_MAX_RANK];
    int rank;
};

struct as_pickle_value {
    enum as_pickle_type type;
    int64_t integer; /* or a string's length */
    double real;
    const char *string;
    struct as_pickle_value **items;
    size_t count, capacity;
    struct as_torch_view *view;
    struct as_torch_storage *storage;
};

/* Zero-initialize it. Several pickles may be read into it, and then share its storages. */
struct as_pickle {
    struct as_mem_arena arena;          /* owns every value */
    struct as_torch_storage **storages; /* sorted by key */
    size_t nstorages, capacity;
    bool is_truncated; /* the last read failed because its input ended */
};

/* Parses the pickle at the start of `bytes`, and sets *used to its length. */
const struct as_pickle_value *as_pickle_read(struct as_pickle *pickle, const char *bytes,
                                             size_t length, size_t *used, struct as_error *err);
void as_pickle_free(struct as_pickle *pickle);

/* Both return NULL if the key is absent. */
struct as_torch_storage *as_pickle_storage(const struct as_pickle *pickle, const char *key);
const struct as_pickle_value *as_pickle_dict_get(const struct as_pickle_value *dict,
                                                 const char *key);

#endif
