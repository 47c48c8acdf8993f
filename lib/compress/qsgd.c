/* The QSGD value codec. It rounds each value stochastically to a multiple of norm / levels,
 * where norm is the L2 norm of the value's bucket. The rounding is unbiased. */
#include "compress/value_codecs.h"
#include "core/random.h"

static unsigned level_bits(uint64_t levels)
{
    return levels <= INT8_MAX ? 8 : 16;
}

/* A saturated norm still bounds every magnitude, which is all that the rounding needs. */
static float bucket_norm(const float *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return as_saturate(sqrt(squares));
}

bool as_qsgd_encode(const struct as_grace_config *grace, const float *values, uint32_t count,
                    uint64_t seed, struct as_bit_writer *w, float *decoded,
                    struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    if (grace->levels < 1 || grace->levels > INT16_MAX || grace->bucket_size < 1)
        return as_fail(err, AS_USAGE, "qsgd takes 1 to %d levels, and a bucket size of at least 1",
                       INT16_MAX);
    if (count == 0)
        return true;
    const size_t bucket = AS_MIN((size_t)grace->bucket_size, count);
    const int levels = (int)grace->levels;
    const unsigned width = level_bits((uint64_t)levels);
    struct as_random random = as_random_stream(seed, "qsgd");
    as_put_varint(w, (uint64_t)levels);
    as_put_varint(w, bucket);

    for (size_t first = 0; first < count; first += bucket) {
        const size_t end = AS_MIN(first + bucket, count);
        const float norm = bucket_norm(values + first, end - first);
        const double step = (double)norm / levels, per_step = norm > 0 ? 1 / step : 0;
        as_put_bytes(w, &norm, sizeof norm);
        for (size_t i = first; i < end; i++) {
            const double steps = fabsf(values[i]) * per_step + as_random_real(&random);
            const int magnitude = AS_MIN((int)steps, levels),
                      level = values[i] < 0 ? -magnitude : magnitude;
            as_put_bits(w, (uint32_t)level & ((1U << width) - 1), width);
            decoded[i] = as_saturate(level * step);
        }
    }
    as_put_padding(w);
    return true;
}

bool as_qsgd_decode(struct as_bit_reader *r, uint32_t count, float *values,
                    struct as_mem_arena *arena, struct as_error *err)
{
    (void)arena;
    if (count == 0)
        return true;
    const uint64_t levels = as_get_varint(r), bucket = as_get_varint(r);
    if (levels < 1 || levels > INT16_MAX || bucket < 1 || bucket > count)
        return as_fail(err, AS_BAD_INPUT,
                       "qsgd: %" PRIu64 " levels and buckets of %" PRIu64 " cannot code %" PRIu32
                       " value%s",
                       levels, bucket, count, AS_PLURAL(count));
    const unsigned width = level_bits(levels);
    const int sign_bit = 1 << (width - 1);

    for (size_t first = 0; first < count; first += bucket) {
        const size_t end = AS_MIN(first + bucket, count);
        float norm;
        as_get_bytes(r, &norm, sizeof norm);
        if (!isfinite(norm) || norm < 0)
            return as_fail(err, AS_BAD_INPUT, "qsgd: a bucket's norm is %g", norm);
        const double step = norm / (double)levels;
        for (size_t i = first; i < end; i++) {
            const int level = ((int)as_get_bits(r, width) ^ sign_bit) - sign_bit;
            values[i] = as_saturate(level * step);
        }
    }
    return true;
}
