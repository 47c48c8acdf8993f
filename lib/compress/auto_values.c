/* The value codec of auto: uniform quantization of the magnitudes, followed by range coding of
 * the levels and signs.
 *
 * It uses the largest step that keeps the error within max_error. A uniform step is nearly
 * optimal when an entropy coder follows. A sparsifier leaves no magnitude below its cutoff, so
 * the grid starts at the smallest magnitude. If that is close to zero, the grid starts at zero
 * instead, and level 0 then needs no sign. */
#include "compress/range_coder.h"
#include "compress/value_codecs.h"

#define UNITS_PER_STEP 64
#define MAX_LEVELS 0x1p20 /* with more levels, plain floats are about as short */

/* The quantization grid, as it is sent. Magnitudes are in units:
 *
 *     level 0      base
 *     level k > 0  base + rise + (k - 1) * UNITS_PER_STEP
 *
 * With `rise`, level 0 and the other levels can be centred separately on the magnitudes that
 * round to them. */
struct quantization_grid {
    uint32_t unit_code; /* 9 bits of exponent and 7 of fraction; 0 if plain floats follow */
    uint32_t base, rise;
};

#define UNIT_BIAS ((uint64_t)(1023 - 256) << 7)

static double unit_of(uint32_t code)
{
    const uint64_t bits = (code + UNIT_BIAS) << 45;
    double unit;
    memcpy(&unit, &bits, sizeof unit);
    return unit;
}

/* Rounds down. */
static uint32_t code_of_unit(double unit)
{
    uint64_t bits;
    memcpy(&bits, &unit, sizeof bits);
    return (uint32_t)((bits >> 45) - UNIT_BIAS);
}

static inline float magnitude_of(struct quantization_grid grid, uint32_t level)
{
    const int64_t above = grid.rise + ((int64_t)level - 1) * UNITS_PER_STEP;
    return as_saturate((double)(grid.base + (above & -(int64_t)(level > 0))) *
                       unit_of(grid.unit_code));
}

static inline bool has_sign(struct quantization_grid grid, uint32_t level)
{
    return (level | grid.base) > 0;
}

static inline float with_sign(float magnitude, bool is_negative)
{
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits |= (uint32_t)is_negative << 31;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude;
}

/* Choosing the grid */

#define LANES 4
typedef float float_lanes __attribute__((vector_size(LANES * 4), aligned(4)));
typedef int32_t int_lanes __attribute__((vector_size(LANES * 4), aligned(4)));

struct quantizer {
    const float *values;
    uint32_t count;
    double squares, rms;
    double smallest, largest; /* these, `magnitudes` and all steps are divided by `rms` */
    float *magnitudes;        /* zero-padded to a multiple of LANES */
    int32_t *levels;
};

/* A dead zone for grids that start at zero: a magnitude rounds up only from 0.6 of a step. Lower
 * levels take fewer bits, which outweighs the added error. */
#define ROUNDING_OFFSET 0.4F

struct quantization {
    struct quantization_grid grid;
    double step, error; /* `error` is the mean squared error, estimated from float sums */
};

/* Sets q->levels for the nearest representable step below this one, and centres the grid on the
 * values. */
static struct quantization quantize(const struct quantizer *q, double step)
{
    const uint32_t unit_code = code_of_unit(step * q->rms / UNITS_PER_STEP);
    step = unit_of(unit_code) * UNITS_PER_STEP / q->rms;
    const bool from_zero = q->smallest < step / 4;
    const float origin = from_zero ? 0 : (float)q->smallest,
                offset = from_zero ? ROUNDING_OFFSET : 0;
    const float per_step = (float)(1 / step);

    /* Sum the rounding errors in steps, separately for level 0 (low) and the other levels
     * (high). The float sums are flushed to doubles every 1024 values, to limit their own error. */
    double squares = 0, low_sum = 0, high_sum = 0, high_count = 0;
    for (size_t i = 0; i < q->count;) {
        float_lanes squared = {0}, low = {0}, high = {0};
        int_lanes highs = {0};
        for (const size_t end = AS_MIN(i + 1024, q->count); i < end; i += LANES) {
            float_lanes steps = (*(const float_lanes *)&q->magnitudes[i] - origin) * per_step;
            steps = (float_lanes)((int_lanes)steps & (steps > 0));
            const int_lanes level = __builtin_convertvector(steps + offset, int_lanes);
            const float_lanes error = steps - __builtin_convertvector(level, float_lanes);
            *(int_lanes *)&q->levels[i] = level;
            squared += error * error;
            low += (float_lanes)((int_lanes)error & ~(level > 0));
            high += (float_lanes)((int_lanes)error & (level > 0));
            highs -= level > 0;
        }
        for (int lane = 0; lane < LANES; lane++) {
            squares += squared[lane], low_sum += low[lane];
            high_sum += high[lane], high_count += highs[lane];
        }
    }

    const double low_count = q->count - high_count, start = origin / step;
    const double low_mean = from_zero ? 0 : low_sum / AS_MAX(low_count, 1);
    const double high_mean = high_sum / AS_MAX(high_count, 1);
    const double base = round((start + low_mean) * UNITS_PER_STEP);
    const double first = round((start + 1 + high_mean) * UNITS_PER_STEP);
    const double low_shift = base / UNITS_PER_STEP - start;
    const double high_shift = first / UNITS_PER_STEP - start - 1;
    squares += low_shift * (low_shift * low_count - 2 * low_sum) +
               high_shift * (high_shift * high_count - 2 * high_sum);
    return (struct quantization){
        .grid = {.unit_code = unit_code,
                 .base = (uint32_t)base,
                 .rise = (uint32_t)fmax(first - base, 0)},
        .step = step,
        .error = squares * step * step / q->count,
    };
}

/* Returns the largest step that meets the bound in up to 8 tries, or else one that is smaller
 * than all that were tried. The squared error grows roughly as step^2, so each try is a secant
 * step on log(error) against log(step), with bisection as the fallback. */
static double search_step(const struct quantizer *q, double max_error, double finest)
{
    /* Rounding to a fine grid of step s has a mean squared error of s^2 / 12. */
    const double budget = max_error * max_error, uniform = max_error * sqrt(12),
                 coarsest = 8 * uniform;
    double step = uniform, passing = 0, failing = INFINITY, power = 2;
    struct quantization last = {0};
    for (int tries = 0; tries < 8 && step >= finest; tries++) {
        const struct quantization current = quantize(q, step);
        if (current.step == last.step)
            break;
        if (current.error > budget)
            failing = step;
        else if ((passing = step) == coarsest || current.error > 0.985 * budget)
            break;
        if (last.error > 0 && current.error > 0)
            power = fmax(log(current.error / last.error) / log(current.step / last.step), 0.5);
        last = current;
        step = current.error > 0
                   ? fmin(step * pow(0.995 * budget / current.error, 1 / power), coarsest)
                   : coarsest;
        if (step <= passing || step >= failing)
            step = (passing + fmin(failing, coarsest)) / 2;
    }
    return passing > 0 ? passing : step;
}

/* Computes the values that the decoder will return, and returns their sum of squared errors. */
static double dequantize(const struct quantizer *q, struct quantization_grid grid, float *decoded)
{
    double squares = 0;
    for (uint32_t i = 0; i < q->count; i++) {
        const uint32_t level = (uint32_t)q->levels[i];
        decoded[i] =
            with_sign(magnitude_of(grid, level), (q->values[i] < 0) & has_sign(grid, level));
        const double error = (double)decoded[i] - q->values[i];
        squares += error * error;
    }
    return squares;
}

/* search_step only estimates the error, so this checks the bound on the decoded floats, and
 * shrinks the step until it holds. It returns a `unit_code` of 0 if no grid is fine enough. */
static struct quantization_grid choose_grid(const struct quantizer *q, double max_error,
                                            float *decoded)
{
    if (q->squares == 0) {
        memset(decoded, 0, q->count * sizeof *decoded);
        return (struct quantization_grid){.unit_code = 1};
    }
    const double finest = q->largest / MAX_LEVELS;
    double step = search_step(q, max_error, finest), shrink = 0.99;
    while (step >= finest) {
        const struct quantization_grid grid = quantize(q, step).grid;
        if (dequantize(q, grid, decoded) <= max_error * max_error * q->squares)
            return grid;
        step *= shrink;
        shrink *= shrink;
    }
    return (struct quantization_grid){0};
}

static bool prepare_quantizer(struct quantizer *q, struct as_mem_arena *arena, struct as_error *err)
{
    const size_t padded = AS_ROUND_UP((size_t)q->count, LANES);
    if (!AS_ARENA_NEW(arena, q->magnitudes, padded, err) ||
        !AS_ARENA_NEW(arena, q->levels, padded, err))
        return false;
    float smallest = FLT_MAX, largest = 0;
    double squares = 0;
    for (uint32_t i = 0; i < q->count; i++) {
        const float magnitude = fabsf(q->values[i]);
        smallest = AS_MIN(smallest, magnitude);
        largest = AS_MAX(largest, magnitude);
        squares += (double)magnitude * magnitude;
    }
    q->squares = squares;
    q->rms = sqrt(squares / q->count);
    const double scale = squares > 0 ? 1 / q->rms : 0;
    q->smallest = smallest * scale;
    q->largest = largest * scale;
    for (uint32_t i = 0; i < q->count; i++)
        q->magnitudes[i] = (float)(fabsf(q->values[i]) * scale);
    return true;
}

/* Entropy coding of the levels */

#define LEVEL_CONTEXTS 12

/* Neighbouring values are correlated in magnitude, and also in sign, especially when they are
 * large. */
struct level_model {
    struct as_length_model lengths[LEVEL_CONTEXTS]; /* by the bit length of `recent` */
    struct as_mantissa_model mantissas;
    struct as_bit_model signs[2]
                             [4]; /* by (this and the last level > 0), and by the last two signs */
};

struct level_history {
    uint32_t last, recent; /* the last level, and 16 times a moving average of the levels */
    uint32_t signs;        /* one bit each, with the latest in bit 0 */
};

static inline struct as_length_model *level_context(struct level_model *model,
                                                    struct level_history h)
{
    return &model->lengths[as_bit_length(h.recent * 2 + 1) - 1];
}

static inline struct as_bit_model *sign_context(struct level_model *model, struct level_history h,
                                                uint32_t level)
{
    return &model->signs[AS_MIN(level, h.last) > 0][h.signs % 4];
}

static inline void record_level(struct level_history *h, uint32_t level)
{
    h->recent = h->recent / 2 + 8 * AS_MIN(level, 127);
    h->last = level;
}

static void put_levels(const float *values, const int32_t *levels, uint32_t count,
                       struct quantization_grid grid, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct level_model model = {0};
    struct level_history history = {0};
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t level = (uint32_t)levels[i];
        as_range_put_number(&e, level_context(&model, history), &model.mantissas, level + 1);
        if (has_sign(grid, level)) {
            const bool is_negative = values[i] < 0;
            as_range_put(&e, sign_context(&model, history, level), is_negative);
            history.signs = history.signs << 1 | is_negative;
        }
        record_level(&history, level);
    }
    as_range_encoder_finish(&e);
}

static bool get_levels(struct as_bit_reader *r, struct quantization_grid grid, uint32_t count,
                       float *values)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct level_model model = {0};
    struct level_history history = {0};
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t level =
            as_range_get_number(&d, level_context(&model, history), &model.mantissas) - 1;
        values[i] = 0;
        if (has_sign(grid, level)) {
            const bool is_negative = as_range_get(&d, sign_context(&model, history, level));
            history.signs = history.signs << 1 | is_negative;
            values[i] = with_sign(magnitude_of(grid, level), is_negative);
        }
        record_level(&history, level);
    }
    return as_range_decoder_finish(&d, r);
}

bool as_auto_values_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                           uint64_t seed, struct as_bit_writer *w, float *decoded,
                           struct as_mem_arena *arena, struct as_error *err)
{
    if (count == 0)
        return true;
    struct quantizer q = {.values = values, .count = count};
    if (!prepare_quantizer(&q, arena, err))
        return false;
    const struct quantization_grid grid = choose_grid(&q, fmin(grace->max_error, 1), decoded);
    as_put_bits(w, grid.unit_code, 16);
    if (grid.unit_code == 0)
        return as_plain_values_encode(grace, values, count, seed, w, decoded, arena, err);
    as_put_varint(w, grid.base);
    as_put_varint(w, grid.rise);
    put_levels(values, q.levels, count, grid, w);
    return true;
}

bool as_auto_values_decode(struct as_bit_reader *r, uint32_t count, float *values,
                           struct as_mem_arena *arena, struct as_error *err)
{
    if (count == 0)
        return true;
    const uint32_t unit_code = as_get_bits(r, 16);
    if (unit_code == 0)
        return as_plain_values_decode(r, count, values, arena, err) &&
               (as_all_finite(values, count) ||
                as_fail(err, AS_BAD_INPUT, "auto: a value is not finite"));
    const uint64_t base = as_get_varint(r), rise = as_get_varint(r);
    const struct quantization_grid grid = {
        .unit_code = unit_code, .base = (uint32_t)base, .rise = (uint32_t)rise};
    if (base > UINT32_MAX || rise > UINT32_MAX || !get_levels(r, grid, count, values))
        return as_fail(err, AS_BAD_INPUT, "auto: the levels do not give %" PRIu32 " value%s", count,
                       AS_PLURAL(count));
    return true;
}
