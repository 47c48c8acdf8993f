/* Hashes, normal variates and shuffles. */
#include "core/random.h"

#include <math.h>
#include <string.h>

uint64_t as_hash_real(uint64_t hash, double value)
{
    uint64_t bits;
    value += 0.0; /* -0 and 0 are one number */
    memcpy(&bits, &value, sizeof bits);
    return as_hash(hash, bits);
}

uint64_t as_hash_string(uint64_t hash, const char *string)
{
    return as_hash(hash, string ? as_hash_bytes(string, strlen(string)) : 0);
}

uint64_t as_hash_bytes(const void *bytes, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
    return as_mix(hash);
}

struct as_random as_random_stream(uint64_t seed, const char *purpose)
{
    return (struct as_random){as_hash_string(seed, purpose)};
}

double as_random_normal(struct as_random *random)
{
    double radius = sqrt(-2 * log(1 - as_random_real(random)));
    return radius * cos(2 * M_PI * as_random_real(random));
}

void as_random_sample(struct as_random *random, uint32_t *items, size_t count, size_t wanted)
{
    for (size_t i = 0; i < wanted; i++) {
        size_t j = i + as_random_below(random, count - i);
        uint32_t picked = items[j];
        items[j] = items[i];
        items[i] = picked;
    }
}

struct as_shuffle as_shuffle_make(uint64_t count, uint64_t key)
{
    uint64_t width = (uint64_t)ceil(sqrt((double)count));
    return (struct as_shuffle){
        .count = count, .height = AS_CEIL_DIV(count, width), .width = width, .key = as_mix(key)};
}
