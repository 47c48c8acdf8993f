/* Python's pickle format, read as data. Nothing is imported or called: the few names that
 * torch.save writes for tensors and NumPy scalars are recognised, and any other is refused. */
#ifndef AS_FORMATS_PICKLE_H
#define AS_FORMATS_PICKLE_H

#include "core/alloc.h"

#define AS_PICKLE_MAX_RANK 4

enum as_pickle_type {
    AS_PICKLE_OTHER, /* None, or an integer beyond 64 bits */
    AS_PICKLE_INT,   /* or a bool */
    AS_PICKLE_FLOAT,  /* Python's or NumPy's */
    AS_PICKLE_STRING,
    AS_PICKLE_LIST, /* or a tuple */
    AS_PICKLE_DICT, /* keys and values in turn */
    AS_PICKLE_GLOBAL,
    AS_PICKLE_TENSOR,
    AS_PICKLE_STORAGE,
};

/* A run of elements that lies outside the pickle. */
struct as_torch_storage {
    const char *key, *type; /* the type as PyTorch names it: LongStorage */
    int64_t count, element_bytes;
    int64_t position; /* in the file; -1 until its container says */
};

/* A tensor: a strided window on a storage, counted in elements and checked to lie inside it. */
struct as_torch_view {
    const struct as_torch_storage *storage;
    int64_t offset, shape[AS_PICKLE_MAX_RANK], strides[AS_PICKLE_MAX_RANK];
    int rank;
};

struct as_value {
    enum as_pickle_type type;
    int64_t integer; /* or a string's length */
    double real;
    const char *string;
    struct as_value **items;
    size_t count, capacity;
    struct as_torch_view *view;
    struct as_torch_storage *storage;
};

/* A zeroed one is ready. Several pickles may be read into it, and share its storages. */
struct as_pickle {
    struct as_pool pool;          /* owns every value */
    struct as_torch_storage **storages; /* by key */
    size_t nstorages, capacity;
    bool ran_out; /* the last failure was for want of more bytes */
};

/* Reads the pickle that starts `bytes`, and says how many it took. */
const struct as_value *as_pickle_read(struct as_pickle *pickle, const char *bytes, size_t length,
                                      size_t *used, struct as_error *err);
void as_pickle_free(struct as_pickle *pickle);

/* Both give NULL if there is none. */
struct as_torch_storage *as_pickle_storage(const struct as_pickle *pickle, const char *key);
const struct as_value *as_pickle_dict_get(const struct as_value *dict, const char *key);

#endif
