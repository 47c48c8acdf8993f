/* auto's values: magnitudes rounded to the coarsest even ladder that keeps the error within bounds,
 * and range-coded with their signs. Given an entropy coder, even steps are all but the best.
 *
 * A sparsifier leaves no magnitude below its cut-off, so the ladder starts there. Where it left
 * small ones, the lowest rung is zero instead, and needs no sign. */
#include "compress/range_coder.h"
#include "compress/value_codecs.h"

#define UNITS_PER_STEP 64
#define MOST_LEVELS 0x1p20 /* beyond which the floats themselves are about as short */

/* What is sent. Level 0 stands for `base` units, level 1 for `rise` more, and each further one
 * for a step more, so that the rungs can sit at the mean of what is rounded to them. */
struct ladder {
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

static inline float rung(struct ladder ladder, uint32_t level)
{
    const int64_t above = ladder.rise + ((int64_t)level - 1) * UNITS_PER_STEP;
    return as_saturate((double)(ladder.base + (above & -(int64_t)(level > 0))) *
                       unit_of(ladder.unit_code));
}

static inline bool has_sign(struct ladder ladder, uint32_t level)
{
    return (level | ladder.base) > 0;
}

static inline float with_sign(float magnitude, bool is_negative)
{
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits |= (uint32_t)is_negative << 31;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude;
}

/* Choosing the ladder */

#define LANES 4
typedef float float_lanes __attribute__((vector_size(LANES * 4), aligned(4)));
typedef int32_t int_lanes __attribute__((vector_size(LANES * 4), aligned(4)));

struct quantiser {
    const float *values;
    uint32_t count;
    double squares, rms;
    double least, most; /* these magnitudes, and all steps, are over `rms` */
    float *magnitudes;  /* with zeros to fill the last lanes */
    int32_t *levels;
};

/* Where the lowest rung is zero, a magnitude goes up only from 0.6 of the way to the next. Smaller
 * levels are the cheaper, and that is worth more than the error which it adds. */
#define LIFT 0.4F

struct rounding {
    struct ladder ladder;
    double step, error; /* the mean of the squares, as closely as float sums tell */
};

/* Sets the levels for about this step, and places the rungs. */
static struct rounding round_to(const struct quantiser *q, double step)
{
    const uint32_t unit_code = code_of_unit(step * q->rms / UNITS_PER_STEP);
    step = unit_of(unit_code) * UNITS_PER_STEP / q->rms;
    const bool from_zero = q->least < step / 4;
    const float origin = from_zero ? 0 : (float)q->least, lift = from_zero ? LIFT : 0;
    const float per_step = (float)(1 / step);

    /* Of what is left over, in steps. Floats add up only a stretch at a time. */
    double squares = 0, low_sum = 0, high_sum = 0, high_count = 0;
    for (size_t i = 0; i < q->count;) {
        float_lanes squared = {0}, low = {0}, high = {0};
        int_lanes highs = {0};
        for (const size_t end = AS_MIN(i + 1024, q->count); i < end; i += LANES) {
            float_lanes steps = (*(const float_lanes *)&q->magnitudes[i] - origin) * per_step;
            steps = (float_lanes)((int_lanes)steps & (steps > 0));
            const int_lanes level = __builtin_convertvector(steps + lift, int_lanes);
            const float_lanes rest = steps - __builtin_convertvector(level, float_lanes);
            *(int_lanes *)&q->levels[i] = level;
            squared += rest * rest;
            low += (float_lanes)((int_lanes)rest & ~(level > 0));
            high += (float_lanes)((int_lanes)rest & (level > 0));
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
    return (struct rounding){{unit_code, (uint32_t)base, (uint32_t)fmax(first - base, 0)},
                             step,
                             squares * step * step / q->count};
}

/* The coarsest step that a few tries find to fit, or else a smaller one than any tried. The error
 * grows about as the square of the step. */
static double search_step(const struct quantiser *q, double max_error, double finest)
{
    /* Rounding to a fine ladder of step s leaves errors whose mean square is s^2 / 12. */
    const double budget = max_error * max_error, even = max_error * sqrt(12), coarsest = 8 * even;
    double step = even, fits = 0, fails = INFINITY, power = 2;
    struct rounding last = {0};
    for (int tries = 0; tries < 8 && step >= finest; tries++) {
        const struct rounding now = round_to(q, step);
        if (now.step == last.step)
            break;
        if (now.error > budget)
            fails = step;
        else if ((fits = step) == coarsest || now.error > 0.985 * budget)
            break;
        if (last.error > 0 && now.error > 0)
            power = fmax(log(now.error / last.error) / log(now.step / last.step), 0.5);
        last = now;
        step = now.error > 0 ? fmin(step * pow(0.995 * budget / now.error, 1 / power), coarsest)
                             : coarsest;
        if (step <= fits || step >= fails)
            step = (fits + fmin(fails, coarsest)) / 2;
    }
    return fits > 0 ? fits : step;
}

/* Gives the values as they will be decoded, and the sum of the squares of their errors. */
static double restore(const struct quantiser *q, struct ladder ladder, float *decoded)
{
    double squares = 0;
    for (uint32_t i = 0; i < q->count; i++) {
        const uint32_t level = (uint32_t)q->levels[i];
        decoded[i] = with_sign(rung(ladder, level), (q->values[i] < 0) & has_sign(ladder, level));
        const double error = (double)decoded[i] - q->values[i];
        squares += error * error;
    }
    return squares;
}

/* The search only estimates; the bound is kept here, on the very floats that will arrive. The
 * unit's code is 0 if no ladder will do. */
static struct ladder choose_ladder(const struct quantiser *q, double max_error, float *decoded)
{
    if (q->squares == 0) {
        memset(decoded, 0, q->count * sizeof *decoded);
        return (struct ladder){.unit_code = 1};
    }
    const double finest = q->most / MOST_LEVELS;
    double step = search_step(q, max_error, finest), shrink = 0.99;
    while (step >= finest) {
        const struct ladder ladder = round_to(q, step).ladder;
        if (restore(q, ladder, decoded) <= max_error * max_error * q->squares)
            return ladder;
        step *= shrink;
        shrink *= shrink;
    }
    return (struct ladder){0};
}

static bool prepare_quantiser(struct quantiser *q, struct as_pool *pool, struct as_error *err)
{
    const size_t room = AS_ROUND_UP((size_t)q->count, LANES);
    if (!AS_POOL_NEW(pool, q->magnitudes, room, err) || !AS_POOL_NEW(pool, q->levels, room, err))
        return false;
    float least = FLT_MAX, most = 0;
    double squares = 0;
    for (uint32_t i = 0; i < q->count; i++) {
        const float magnitude = fabsf(q->values[i]);
        least = AS_MIN(least, magnitude);
        most = AS_MAX(most, magnitude);
        squares += (double)magnitude * magnitude;
    }
    q->squares = squares;
    q->rms = sqrt(squares / q->count);
    const double scale = squares > 0 ? 1 / q->rms : 0;
    q->least = least * scale;
    q->most = most * scale;
    for (uint32_t i = 0; i < q->count; i++)
        q->magnitudes[i] = (float)(fabsf(q->values[i]) * scale);
    return true;
}

/* Coding the levels */

#define LEVEL_CONTEXTS 12

/* Neighbours are alike in size, and often in sign, above all when they are large. */
struct level_model {
    struct as_length_model lengths[LEVEL_CONTEXTS]; /* by the bit length of `recent` */
    struct as_mantissa_model digits;
    struct as_bit_model signs[2][4]; /* by whether it and the last are both above 0, and by two signs */
};

struct level_history {
    uint32_t last, recent; /* a level, and a running mean of the levels, times 16 */
    uint32_t signs;        /* the latest lowest */
};

static inline struct as_length_model *level_odds(struct level_model *model, struct level_history h)
{
    return &model->lengths[as_bit_length(h.recent * 2 + 1) - 1];
}

static inline struct as_bit_model *sign_odds(struct level_model *model, struct level_history h,
                                        uint32_t level)
{
    return &model->signs[AS_MIN(level, h.last) > 0][h.signs % 4];
}

static inline void note_level(struct level_history *h, uint32_t level)
{
    h->recent = h->recent / 2 + 8 * AS_MIN(level, 127);
    h->last = level;
}

static void put_levels(const float *values, const int32_t *levels, uint32_t count,
                       struct ladder ladder, struct as_bit_writer *w)
{
    struct as_range_encoder e = as_range_encoder_start(w);
    struct level_model model = {0};
    struct level_history history = {0};
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t level = (uint32_t)levels[i];
        as_range_put_number(&e, level_odds(&model, history), &model.digits, level + 1);
        if (has_sign(ladder, level)) {
            const bool is_negative = values[i] < 0;
            as_range_put(&e, sign_odds(&model, history, level), is_negative);
            history.signs = history.signs << 1 | is_negative;
        }
        note_level(&history, level);
    }
    as_range_encoder_finish(&e);
}

static bool get_levels(struct as_bit_reader *r, struct ladder ladder, uint32_t count, float *values)
{
    struct as_range_decoder d = as_range_decoder_start(r);
    struct level_model model = {0};
    struct level_history history = {0};
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t level =
            as_range_get_number(&d, level_odds(&model, history), &model.digits) - 1;
        values[i] = 0;
        if (has_sign(ladder, level)) {
            const bool is_negative = as_range_get(&d, sign_odds(&model, history, level));
            history.signs = history.signs << 1 | is_negative;
            values[i] = with_sign(rung(ladder, level), is_negative);
        }
        note_level(&history, level);
    }
    return as_range_decoder_finish(&d, r);
}

bool as_auto_values_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                           uint64_t seed, struct as_bit_writer *w, float *decoded,
                           struct as_pool *pool, struct as_error *err)
{
    if (count == 0)
        return true;
    struct quantiser q = {values, count};
    if (!prepare_quantiser(&q, pool, err))
        return false;
    const struct ladder ladder = choose_ladder(&q, fmin(grace->max_error, 1), decoded);
    as_put_bits(w, ladder.unit_code, 16);
    if (ladder.unit_code == 0)
        return as_plain_values_encode(grace, values, count, seed, w, decoded, pool, err);
    as_put_varint(w, ladder.base);
    as_put_varint(w, ladder.rise);
    put_levels(values, q.levels, count, ladder, w);
    return true;
}

bool as_auto_values_decode(struct as_bit_reader *r, uint32_t count, float *values,
                           struct as_pool *pool, struct as_error *err)
{
    if (count == 0)
        return true;
    const uint32_t unit_code = as_get_bits(r, 16);
    if (unit_code == 0)
        return as_plain_values_decode(r, count, values, pool, err) &&
               (as_all_finite(values, count) ||
                as_fail(err, AS_BAD_INPUT, "auto: a value is not finite"));
    const uint64_t base = as_get_varint(r), rise = as_get_varint(r);
    if (base > UINT32_MAX || rise > UINT32_MAX ||
        !get_levels(r, (struct ladder){unit_code, (uint32_t)base, (uint32_t)rise}, count, values))
        return as_fail(err, AS_BAD_INPUT, "auto: the levels do not give %" PRIu32 " value%s", count,
                       AS_PLURAL(count));
    return true;
}
