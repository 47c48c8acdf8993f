/* The optimizers, compiled once for each instruction set. One pass reads the gradient, moves the
 * moments and the weights, and clears the gradient. */
#include "kernels/cpu/dense_simd.h"
#include "kernels/optimizer.h"

enum rule { SGD, ADAGRAD, ROWWISE_ADAGRAD, ADAM };

/* Elements that lie back to back in the gradient and in the weights. */
struct stretch {
    size_t from, to, length;
    uint32_t row;
    bool is_column; /* else it is a row; or several, if nothing is rounded at random */
};

/* The moments of a weight that gets no gradient decay into subnormal numbers, which are slow. */
INLINE vec flushed(vec x)
{
    return vec_select((vec)((vec_mask)x & 0x7fffffff) < 1e-32F, vec_of(0), x);
}

INLINE vec round_at_random(const struct as_optimizer_step *d, struct stretch s, size_t at, vec value)
{
    const uint32_t row = d->first_row + s.row, down = s.is_column ? ~0U : 0;
    float values[LANES];
    store_f32(values, value, LANES);
    FOR_LANES (i) {
        const uint32_t along = (uint32_t)at + i;
        const uint32_t noise =
            as_element_hash(d->key, row + (along & down), d->first_col + (along & ~down));
        values[i] = as_stochastic_round(values[i], noise, d->weights.dtype);
    }
    return load_f32(values, LANES);
}

/* Stores a moment or a weight, but leaves the lanes that are not live as they were. */
INLINE void put(const struct as_optimizer_step *d, void *to, size_t at, vec_mask live, vec value,
                size_t lanes, const enum as_dtype dtype)
{
    store(to, at, d->is_lazy ? vec_select(live, value, load(to, at, lanes, dtype)) : value, lanes,
          dtype);
}

/* Moves the moments that belong to single elements, and returns the step that they call for. */
INLINE vec direction(const struct as_optimizer_step *d, size_t to, vec_mask live, vec g, size_t lanes,
                     const enum rule rule)
{
    const struct as_hparams r = d->rates;
    switch (rule) {
    case SGD:
    case ROWWISE_ADAGRAD:
        break;
    case ADAGRAD: {
        const vec v = vec_fma(g, g, load_f32(d->second + to, lanes));
        store_f32(d->second + to, v, lanes);
        return g / AS_ADAGRAD_DIVISOR(r, v, vec_sqrt);
    }
    case ADAM: {
        const vec m = flushed(AS_ADAM_FIRST_MOMENT(r, load_f32(d->first + to, lanes), g));
        const vec v = flushed(AS_ADAM_SECOND_MOMENT(r, load_f32(d->second + to, lanes), g));
        put(d, d->first, to, live, m, lanes, AS_FP32);
        put(d, d->second, to, live, v, lanes, AS_FP32);
        return AS_ADAM_STEP(r, m, v, vec_sqrt);
    }
    }
    return g;
}

INLINE void step_vector(const struct as_optimizer_step *d, struct stretch s, float rate, size_t at,
                        size_t lanes, const enum rule rule)
{
    const enum as_dtype dtype = d->weights.dtype;
    const size_t to = s.to + at;
    const vec gradient = load(d->gradient.data, s.from + at, lanes, d->gradient.dtype);
    const vec_mask live = gradient != 0;
    if (d->is_lazy && !vec_any(live))
        return;
    if (d->clears)
        store(d->gradient.data, s.from + at, vec_of(0), lanes, d->gradient.dtype);

    vec weight =
        d->master ? load_f32(d->master + to, lanes) : load(d->weights.data, to, lanes, dtype);
    weight *= 1 - d->rates.learning_rate * d->decay;
    weight -= rate * direction(d, to, live, gradient * d->scale, lanes, rule);
    if (d->master)
        put(d, d->master, to, live, weight, lanes, AS_FP32);
    else if (dtype != AS_FP32)
        weight = round_at_random(d, s, at, weight);
    put(d, d->weights.data, to, live, weight, lanes, dtype);
}

INLINE void survey(vec *squares, vec_mask *live, vec gradient, float scale)
{
    *live |= gradient != 0;
    *squares = vec_fma(gradient * scale, gradient * scale, *squares);
}

INLINE void step_stretch(const struct as_optimizer_step *d, struct stretch s, const enum rule rule)
{
    float rate = d->rates.learning_rate;
    if (rule == ROWWISE_ADAGRAD) {
        vec squares = {0};
        vec_mask live = {0};
        FOR_VECTORS(s.length, survey(&squares, &live,
                                     load(d->gradient.data, s.from + at, lanes, d->gradient.dtype),
                                     d->scale));
        if (d->is_lazy && !vec_any(live))
            return;
        d->second[s.row] += vec_total(squares) / (float)s.length;
        rate /= AS_ADAGRAD_DIVISOR(d->rates, d->second[s.row], sqrtf);
    }
    FOR_VECTORS(s.length, step_vector(d, s, rate, at, lanes, rule));
}

INLINE void prefetch_row(const struct as_optimizer_step *d, size_t row, const enum rule rule)
{
    const size_t cols = (size_t)d->weights.cols, bytes = cols * as_dtype_bytes(d->weights.dtype);
    prefetch((const char *)d->weights.data + row * bytes, bytes, true);
    if (d->master)
        prefetch(d->master + row * cols, cols * sizeof(float), true);
    if (rule == ADAGRAD || rule == ROWWISE_ADAGRAD)
        prefetch_line(d->second + row);
    if (rule == ADAM) {
        prefetch(d->first + row * cols, cols * sizeof(float), true);
        prefetch(d->second + row * cols, cols * sizeof(float), true);
    }
}

INLINE void step_all(const struct as_optimizer_step *d, const enum rule rule)
{
    enum { AHEAD = 12 };
    const size_t rows = (size_t)d->weights.rows, cols = (size_t)d->weights.cols;
    const bool is_column = cols == 1, is_exact = d->master || d->weights.dtype == AS_FP32;
    const bool is_flat = !d->rows && rule != ROWWISE_ADAGRAD && (is_exact || is_column);
    const size_t count = d->rows ? *d->count : is_flat ? 1 : rows;
    for (size_t i = 0; i < count; i++) {
        const size_t row = d->rows ? d->rows[i] : i;
        if (d->rows && i + AHEAD < count)
            prefetch_row(d, d->rows[i + AHEAD], rule);
        step_stretch(d,
                     (struct stretch){i * cols, row * cols, is_flat ? rows * cols : cols,
                                      (uint32_t)row, is_column},
                     rule);
    }
}

/* These work on copies, which no store can alias, and whose fields can be made constants. */
INLINE void step_floats(struct as_optimizer_step d, const bool is_lazy, const enum rule rule)
{
    d.weights.dtype = d.gradient.dtype = AS_FP32;
    d.master = NULL;
    d.is_lazy = is_lazy;
    step_all(&d, rule);
}

INLINE void descend_by(struct as_optimizer_step d, const enum rule rule)
{
    if (d.weights.dtype != AS_FP32 || d.gradient.dtype != AS_FP32 || d.master)
        step_all(&d, rule);
    else if (d.is_lazy)
        step_floats(d, true, rule);
    else
        step_floats(d, false, rule);
}

void ISA(as_cpu_optimizer_step)(const struct as_dense *dense, const struct as_optimizer_step *d)
{
    (void)dense;
    if (as_matrix_is_empty(d->weights))
        return;
    switch (d->optimizer) {
    case AS_SGD:
        descend_by(*d, SGD);
        break;
    case AS_ROWWISE_ADAGRAD:
        if (d->weights.cols == 1)
            descend_by(*d, ADAGRAD);
        else
            descend_by(*d, ROWWISE_ADAGRAD);
        break;
    case AS_ADAM:
        descend_by(*d, ADAM);
        break;
    }
}
