/* Dense arithmetic on a backend's buffers: what networks and their optimizers are built from.
 *
 * Operations take matrices of any precision, and compute in fp32. They run in the order given, and
 * may only enqueue their work; a failure is kept, and `wait` reports it. Empty matrices are fine.
 * What overflows becomes infinite, and no operation turns a NaN into a number. On one backend,
 * equal inputs give equal bits. A CPU's table keeps no state, so any number of threads may share
 * it. */
#ifndef AS_KERNELS_DENSE_H
#define AS_KERNELS_DENSE_H

#include "kernels/backend.h"

/* Row-major. Row r starts `stride` elements after row r - 1. */
struct as_matrix {
    void *data;
    enum as_dtype dtype;
    int64_t rows, cols, stride;
};

static inline struct as_matrix as_matrix_at(const void *data, enum as_dtype dtype, int64_t rows,
                                            int64_t cols)
{
    const struct as_matrix matrix = {(void *)data, dtype, rows, cols, cols};
    return matrix;
}

/* A rectangle of it. One with no data gives one with none. */
static inline struct as_matrix as_submatrix(struct as_matrix whole, int64_t row, int64_t col,
                                              int64_t rows, int64_t cols)
{
    const size_t skipped = (size_t)(row * whole.stride + col) * as_dtype_bytes(whole.dtype);
    const struct as_matrix part = {whole.data ? (char *)whole.data + skipped : NULL, whole.dtype,
                                   rows, cols, whole.stride};
    return part;
}

static inline bool as_matrix_is_empty(struct as_matrix matrix)
{
    return matrix.rows == 0 || matrix.cols == 0;
}

/* Makes one long row of rows that lie back to back. */
static inline struct as_matrix as_matrix_flatten(struct as_matrix matrix)
{
    return as_matrix_at(matrix.data, matrix.dtype, 1, matrix.rows * matrix.cols);
}

/* to = from, in to's shape and precision. A `from` with no data counts as zeros. Between equal
 * precisions, with no factors and no adding, bits are copied as they are, so ids may travel as
 * floats. */
struct as_matrix_copy {
    struct as_matrix to, from;
    const float *factors; /* for each row of `from`; or NULL. With these, `to` may be `from`. */
    bool adds;
};

/* Whether flattening both matrices would change nothing. */
static inline bool as_copy_is_contiguous(const struct as_matrix_copy *move)
{
    return move->to.stride == move->to.cols && !move->factors &&
           (!move->from.data || move->from.stride == move->to.cols);
}

/* c = a x b, all of one precision. Either factor may be stored transposed. */
struct as_gemm {
    struct as_matrix c, a, b;
    bool a_transposed, b_transposed;
    bool adds;
};

/* How many terms each element of c sums. */
static inline int64_t as_gemm_k(const struct as_gemm *product)
{
    return product->a_transposed ? product->a.rows : product->a.cols;
}

/* Whether an element is dropped depends on the key, its column and first_row + its row alone. The
 * others are divided by 1 - share. */
struct as_dropout {
    float share; /* from 0, for none, to below 1 */
    uint32_t key, first_row;
};

/* One step of an LSTM layer for `rows` sequences. All but the gates are [rows][hidden]. */
struct as_lstm_cell {
    int rows, hidden;
    /* [rows][4][hidden], in PyTorch's order i, f, g, o. Forward turns the sums here into
     * activations, and backward turns those into the sums' gradients. */
    float *gates;
    const float *c_before;
    float *c, *h;
};

/* One step of an optimizer, by the rules of optimizer_table.h, on the gradient times `scale`.
 * Before it, a weight is multiplied by 1 - learning_rate x decay. Row-wise Adagrad on one column is
 * plain Adagrad. Adam's moments may be flushed to 0 below 1e-32. All arrays are contiguous. */
struct as_optimizer_step {
    enum as_optimizer optimizer;
    struct as_hparams rates;
    float scale, decay;

    struct as_matrix weights;
    float *master; /* if there is one, it takes the step, and `weights` is rounded from it */
    float *first, *second; /* the moments; NULL for one that the optimizer lacks */

    /* Shaped like the weights; or, with `rows`, its first *count rows are for those distinct rows,
     * which are not checked against the weights'. */
    struct as_matrix gradient;
    const uint32_t *rows, *count;
    bool is_lazy; /* an element whose gradient is 0 is left alone, and so are its moments */
    bool clears;  /* the gradient is left zeroed */

    /* 16-bit weights with no master are rounded up or down at random, so that small steps survive
     * on average. The draw depends on the key, first_row + the row, and first_col + the column. */
    uint32_t key, first_row, first_col;
};

/* Which elements of a vector to keep: the `most` of the largest magnitude, or all if there are no
 * more, the lower index winning a tie; or, with `most` 0, all that are not zero and reach the
 * lesser of `threshold` and the largest magnitude. NaNs tie, above infinity, and both are kept by
 * any threshold without lowering it. Room past what is found may be overwritten. */
struct as_topk {
    const float *x;
    uint32_t count, most;
    float threshold;
    uint32_t *indices; /* ascending; this and the next have room for `most`, or else for `count` */
    float *values;
    uint32_t *found;
    void *scratch; /* of selection_bytes(count), for this count or a larger one */
};

struct as_dense;

struct as_dense_ops {
    /* No move may read or write an element that another of the same call writes. */
    void (*move)(const struct as_dense *, const struct as_matrix_copy *moves, size_t count);
    void (*multiply)(const struct as_dense *, const struct as_gemm *);
    /* to = a * b, element by element, all of one precision. */
    void (*hadamard)(const struct as_dense *, struct as_matrix to, struct as_matrix a,
                     struct as_matrix b);

    /* In place: adds the bias, of y's precision, to every row; then may apply ReLU and dropout. */
    void (*activate)(const struct as_dense *, struct as_matrix y, const void *bias, bool relu,
                     struct as_dropout);
    /* If y, the output after ReLU and dropout, has data: zeroes dy where y is 0, and multiplies the
     * rest by `gain`. Then adds dy's rows to dbias, which is of dy's precision. */
    void (*activate_backward)(const struct as_dense *, struct as_matrix dy, struct as_matrix y,
                              float gain, void *dbias);

    /* A row of x is `vectors` vectors of equal length. A row of y is their dot products, in the
     * order (1,0), (2,0), (2,1), (3,0) and so on. Backward sets dx. All are of one precision. */
    void (*interact)(const struct as_dense *, struct as_matrix y, struct as_matrix x, int vectors);
    void (*interact_backward)(const struct as_dense *, struct as_matrix dx, struct as_matrix dy,
                              struct as_matrix x, int vectors);

    void (*cell)(const struct as_dense *, const struct as_lstm_cell *);
    /* dc comes as the gradient of c, and leaves as that of c_before. */
    void (*cell_backward)(const struct as_dense *, const struct as_lstm_cell *, const float *dh,
                          float *dc);

    /* For a column of logits: adds their binary cross-entropies to totals[0], and how many have the
     * label's sign to totals[1]. Sets the gradient, a column like them, to the sum's times `scale`,
     * if it has data. An infinite logit's gradient is NaN. */
    void (*log_loss)(const struct as_dense *, struct as_matrix logits, const float *labels,
                     float scale, struct as_matrix gradient, double *totals);
    /* Adds to *total, which ends finite if and only if all of x is. With `count`, only the first
     * *count rows are read. */
    void (*square_sum)(const struct as_dense *, struct as_matrix x, const uint32_t *count,
                       double *total);
    /* Adds a sparse gradient to a dense one. */
    void (*add_rows)(const struct as_dense *, struct as_matrix to, const struct as_row_gradient *);
    void (*descend)(const struct as_dense *, const struct as_optimizer_step *);

    /* For compressing gradients; all backends give the same bits, NaNs aside. The first sets to =
     * scale x from; if it `adds`, plus what `to` held, where that was finite. It may work in place.
     * The last two take distinct positions, and the last adds scale x values. */
    void (*blend)(const struct as_dense *, float *to, const void *from, enum as_dtype, size_t count,
                  float scale, bool adds);
    size_t (*selection_bytes)(const struct as_dense *, uint32_t count);
    void (*select)(const struct as_dense *, const struct as_topk *);
    void (*gather)(const struct as_dense *, float *values, const float *from,
                   const uint32_t *positions, uint32_t count);
    void (*scatter)(const struct as_dense *, float *to, const uint32_t *positions,
                    const float *values, uint32_t count, float scale);

    /* For NVIDIA's profilers; on a CPU both do nothing. `mark` opens a named range, or with NULL
     * ends the latest. */
    void (*profile)(const struct as_dense *, bool on);
    void (*mark)(const struct as_dense *, const char *name);

    bool (*wait)(const struct as_dense *, struct as_error *);
    void (*close)(struct as_dense *);
};

struct as_dense {
    const struct as_dense_ops *ops;
    struct as_backend *backend; /* whose buffers it works on */
    void *context;
    bool is_plain;
};

/* Sets the environment for OpenBLAS, so its first call must come before any thread starts. */
void as_dense_prepare_cpu(void);

/* Both open a backend too, which closing closes. Closing a zeroed or failed one is fine.
 *
 * The first prepares and loads OpenBLAS, and works on the calling thread. The second loads cuBLAS
 * when it first multiplies. */
bool as_dense_open_cpu(struct as_dense *dense, struct as_error *err);
bool as_dense_open_cuda(struct as_dense *dense, int device, struct as_error *err);
/* The CPU's table without OpenBLAS, which may be opened at any time. Its products are slow. */
bool as_dense_open_naive(struct as_dense *dense, struct as_error *err);
void as_dense_close(struct as_dense *dense);

/* Short forms of one move. */
void as_dense_zero(const struct as_dense *dense, struct as_matrix to);
void as_dense_copy(const struct as_dense *dense, struct as_matrix to, struct as_matrix from);
void as_dense_add(const struct as_dense *dense, struct as_matrix to, struct as_matrix from);

/* Calls `carve` twice: to size a layout, and to make it in `buffer`, which grows if it must. What
 * the buffer held is lost. */
typedef void as_carve_fn(void *context, struct as_carver *carver);
bool as_dense_carve_buffer(const struct as_dense *dense, struct as_buffer *buffer, as_carve_fn *carve,
                      void *context, struct as_error *err);

static inline float *as_carve_floats(struct as_carver *carver, int64_t rows, int64_t cols)
{
    return (float *)as_carve(carver, (size_t)rows * (size_t)cols, sizeof(float));
}

static inline struct as_matrix as_carve_matrix(struct as_carver *carver, enum as_dtype dtype,
                                               int64_t rows, int64_t cols)
{
    return as_matrix_at(as_carve(carver, (size_t)rows * (size_t)cols, as_dtype_bytes(dtype)), dtype,
                        rows, cols);
}

#endif
