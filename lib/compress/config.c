#include "compress/config.h"

#include "core/emit.h"
#include "core/names.h"
#include "core/number.h"
#include "compress/python_dict.h"

#include <float.h>
#include <string.h>

enum key {
    COMPRESSOR,
    SPARSIFIER,
    COMPRESS_RATIO,
    THRESHOLD,
    MEMORY,
    COMMUNICATOR,
    DEEPREDUCE,
    INDEX,
    POLICY,
    FPR,
    VALUE,
    POLY_DEGREE,
    QUANTUM_NUM,
    BUCKET_SIZE,
    BUCKETS_NUM,
    NUM_QUANTILES,
    SKETCH,
    MAX_ERROR,
    MICRO_BENCHMARK,
    KERNEL,
    SORT,
    WORLD_SIZE,
    KEYS
};

static const struct {
    const char *name, *why_idle;
} keys[KEYS] = {
    [COMPRESSOR] = {"compressor"},
    [SPARSIFIER] = {"sparsifier", "it is for the compressor SKCompressCPU"},
    [COMPRESS_RATIO] = {"compress_ratio", "it is for topk and randomk"},
    [THRESHOLD] = {"threshold", "it is for the compressor threshold"},
    [MEMORY] = {"memory"},
    [COMMUNICATOR] = {"communicator"},
    [DEEPREDUCE] = {"deepreduce"},
    [INDEX] = {"index", "it needs 'deepreduce': 'index' or 'both'"},
    [POLICY] = {"policy", "it is for the index codec bloom"},
    [FPR] = {"fpr", "it is for the index codec bloom"},
    [VALUE] = {"value", "it needs 'deepreduce': 'value' or 'both'"},
    [POLY_DEGREE] = {"poly_degree", "it is for the value codecs polyfit and polyfit_cpu"},
    [QUANTUM_NUM] = {"quantum_num", "it is for the value codec qsgd"},
    [BUCKET_SIZE] = {"bucket_size", "it is for the value codec qsgd"},
    [BUCKETS_NUM] = {"buckets_num", "it is for the value codec qsgd"},
    [NUM_QUANTILES] = {"num_quantiles", "it is for the compressor SKCompressCPU"},
    [SKETCH] = {"sketch", "it is for the compressor SKCompressCPU"},
    [MAX_ERROR] = {"max_error", "it needs 'deepreduce': 'auto'"},
    [MICRO_BENCHMARK] = {"micro-benchmark"},
    [KERNEL] = {"kernel", "each backend has one top-k routine"},
    [SORT] = {"sort", "values are always sorted for the codecs that need it"},
    [WORLD_SIZE] = {"world_size", "the ranks are counted"},
};

enum { SKCOMPRESS = AS_RANDOM_K + 1 }; /* a compressor that is more than a sparsifier */
enum mode { CODE_NOTHING, CODE_INDEX, CODE_VALUE, CODE_BOTH, CODE_AUTO };

/* The first spelling of each meaning is the one that we write. A list ends with a NULL name. */
struct spelling {
    const char *name;
    int meaning;
};

enum { LACKED = -1, MOST_SPELLINGS = 20 }; /* LACKED: GRACE has it, and we do not */

/* clang-format off */
static const struct spelling *const spellings[KEYS] = {
    [COMPRESSOR] = (const struct spelling[]){
        {"none", AS_KEEP_ALL}, {"topk", AS_TOP_K}, {"threshold", AS_THRESHOLD},
        {"randomk", AS_RANDOM_K},
        {"SKCompressCPU", SKCOMPRESS}, {"SKCompressGPU", SKCOMPRESS}, {"sketch", SKCOMPRESS},
        {"dgc", LACKED}, {"efsignsgd", LACKED}, {"fp16", LACKED}, {"natural", LACKED},
        {"onebit", LACKED}, {"powersgd", LACKED}, {"qsgd", LACKED}, {"signsgd", LACKED},
        {"signum", LACKED}, {"terngrad", LACKED}, {NULL}},
    [SPARSIFIER] = (const struct spelling[]){
        {"threshold", AS_THRESHOLD}, {"topk", AS_TOP_K}, {NULL}},
    [MEMORY] = (const struct spelling[]){
        {"none", false}, {"residual", true},
        {"dgc", LACKED}, {"efsignsgd", LACKED}, {"powersgd", LACKED}, {NULL}},
    [COMMUNICATOR] = (const struct spelling[]){
        {"allreduce", AS_ALLREDUCE}, {"allgather", AS_ALLGATHER}, {"broadcast", AS_BROADCAST},
        {"alltoall", LACKED}, {NULL}},
    [DEEPREDUCE] = (const struct spelling[]){
        {"none", CODE_NOTHING}, {"index", CODE_INDEX}, {"value", CODE_VALUE}, {"both", CODE_BOTH},
        {"auto", CODE_AUTO}, {NULL}},
    [INDEX] = (const struct spelling[]){
        {"bloom", AS_INDEX_BLOOM}, {"bloom_cpu", AS_INDEX_BLOOM}, {"rle", AS_INDEX_RLE},
        {"huffman", AS_INDEX_HUFFMAN}, {"delta", AS_INDEX_DELTA}, {NULL}},
    [POLICY] = (const struct spelling[]){
        {"leftmost", AS_BLOOM_LEFTMOST}, {"leftmostK", AS_BLOOM_LEFTMOST},
        {"p0", AS_BLOOM_P0}, {"policy_zero", AS_BLOOM_P0},
        {"p1", AS_BLOOM_P1}, {"random", AS_BLOOM_P1}, {"randomK", AS_BLOOM_P1},
        {"p2", AS_BLOOM_P2}, {"conflict_sets", AS_BLOOM_P2}, {"naive", AS_BLOOM_NAIVE}, {NULL}},
    [VALUE] = (const struct spelling[]){
        {"polyfit", AS_VALUE_POLYFIT}, {"polyfit_cpu", AS_VALUE_POLYFIT_KNOTS},
        {"dexp", AS_VALUE_DEXP}, {"qsgd", AS_VALUE_QSGD}, {"gzip", AS_VALUE_GZIP}, {NULL}},
    [KERNEL] = (const struct spelling[]){{"torch"}, {"cupy"}, {"rdxtopk_cuda"}, {NULL}},
};
/* clang-format on */

/* NULL if the key has no word for it. */
static const char *spell(enum key key, int meaning)
{
    const struct spelling *spelling = spellings[key];
    while (spelling->name && spelling->meaning != meaning)
        spelling++;
    return spelling->name;
}

static bool is_skcompress(const struct as_grace_config *grace)
{
    return grace->index == AS_INDEX_SKETCHML;
}

static enum mode mode_of(const struct as_grace_config *grace)
{
    if (grace->value == AS_VALUE_AUTO)
        return CODE_AUTO;
    if (spell(INDEX, (int)grace->index))
        return grace->value == AS_VALUE_PLAIN ? CODE_INDEX : CODE_BOTH;
    return spell(VALUE, (int)grace->value) ? CODE_VALUE : CODE_NOTHING;
}

/* Whether the key has anything to act on. */
static bool counts(const struct as_grace_config *grace, enum key key)
{
    switch (key) {
    case SPARSIFIER:
    case NUM_QUANTILES:
    case SKETCH:
        return is_skcompress(grace);
    case COMPRESS_RATIO:
        return grace->sparsifier == AS_TOP_K || grace->sparsifier == AS_RANDOM_K;
    case THRESHOLD:
        return grace->sparsifier == AS_THRESHOLD;
    case INDEX:
        return spell(INDEX, (int)grace->index);
    case POLICY:
    case FPR:
        return grace->index == AS_INDEX_BLOOM;
    case VALUE:
        return spell(VALUE, (int)grace->value);
    case POLY_DEGREE:
        return grace->value == AS_VALUE_POLYFIT || grace->value == AS_VALUE_POLYFIT_KNOTS;
    case QUANTUM_NUM:
    case BUCKET_SIZE:
    case BUCKETS_NUM:
        return grace->value == AS_VALUE_QSGD;
    case MAX_ERROR:
        return grace->value == AS_VALUE_AUTO;
    default:
        return !keys[key].why_idle;
    }
}

/* A dictionary's values by key. One that is absent or None is NULL, and leaves the default. */
struct given {
    const cJSON *items[KEYS];
    struct as_error *err;
};

static bool find_key(const char *typed, enum key *key, struct as_error *err)
{
    const char *nearest = NULL;
    int fewest = INT32_MAX;
    for (*key = 0; *key < KEYS; ++*key) {
        if (as_name_equal(typed, keys[*key].name))
            return true;
        const int slips = as_name_slips(typed, keys[*key].name);
        if (slips >= 0 && slips < fewest) {
            fewest = slips;
            nearest = keys[*key].name;
        }
    }
    if (nearest)
        return as_fail(err, AS_USAGE, "unknown key '%.60s'; did you mean '%s'?", typed, nearest);
    return as_fail(err, AS_USAGE, "unknown key '%.60s'; as-reduce(1) lists the keys", typed);
}

static bool sort_by_key(struct given *given, const cJSON *dictionary)
{
    bool seen[KEYS] = {0};
    const cJSON *item;
    cJSON_ArrayForEach (item, dictionary) {
        enum key key;
        if (!find_key(item->string, &key, given->err))
            return false;
        if (seen[key])
            return as_fail(given->err, AS_USAGE, "the key '%s' stands twice", keys[key].name);
        seen[key] = true;
        given->items[key] = cJSON_IsNull(item) ? NULL : item;
    }
    if (given->items[BUCKET_SIZE] && given->items[BUCKETS_NUM])
        return as_fail(given->err, AS_USAGE,
                       "buckets_num is another name for bucket_size; give one");
    return true;
}

static bool read_choice(const struct given *given, enum key key, int *meaning)
{
    const cJSON *item = given->items[key];
    const char *ours[MOST_SPELLINGS] = {0};
    int at = 0;
    if (!item)
        return true;
    for (; spellings[key][at].name && spellings[key][at].meaning != LACKED; at++)
        ours[at] = spellings[key][at].name;
    if (as_json_to_choice(item, keys[key].name, ours, &at, given->err)) {
        *meaning = spellings[key][at].meaning;
        return true;
    }
    for (; cJSON_IsString(item) && spellings[key][at].name; at++)
        if (strcmp(item->valuestring, spellings[key][at].name) == 0)
            return as_fail_at(given->err, "autoshard lacks GRACE's %s", item->valuestring);
    return false;
}

static bool read_int(const struct given *given, enum key key, int64_t min, int64_t max,
                     int64_t *out)
{
    const cJSON *item = given->items[key];
    return !item || as_json_to_int(item, keys[key].name, min, max, out, given->err);
}

static bool read_real(const struct given *given, enum key key, double min, double max, double *out)
{
    const cJSON *item = given->items[key];
    return !item || as_json_to_real(item, keys[key].name, min, max, out, given->err);
}

static bool read_share(const struct given *given, enum key key, bool may_be_one, double *out)
{
    if (!read_real(given, key, -DBL_MAX, DBL_MAX, out))
        return false;
    return !given->items[key] || (*out > 0 && (may_be_one ? *out <= 1 : *out < 1)) ||
           as_fail(given->err, AS_USAGE, "%s is %s; it must be above 0 and %s 1", keys[key].name,
                   as_real(*out).text, may_be_one ? "at most" : "below");
}

static bool read_flag(const struct given *given, enum key key, bool *out)
{
    const cJSON *item = given->items[key];
    *out = cJSON_IsTrue(item);
    if (item && !cJSON_IsBool(item))
        as_json_mismatch(item, keys[key].name, "True or False", given->err);
    return !item || cJSON_IsBool(item);
}

static bool read_settings(struct as_grace_config *grace, const struct given *given)
{
    int memory = false, communicator = AS_ALLREDUCE, policy = AS_BLOOM_LEFTMOST, kernel;
    int64_t world_size;
    bool sort;
    *grace = (struct as_grace_config){.ratio = 0.3,
                               .threshold = 0.01,
                               .degree = 5,
                               .levels = 127,
                               .bucket_size = 512,
                               .quantiles = 128,
                               .max_error = 0.075};
    const bool ok =
        read_share(given, COMPRESS_RATIO, true, &grace->ratio) &&
        read_real(given, THRESHOLD, 0, FLT_MAX, &grace->threshold) &&
        read_choice(given, MEMORY, &memory) && read_choice(given, COMMUNICATOR, &communicator) &&
        read_choice(given, POLICY, &policy) && read_share(given, FPR, false, &grace->fpr) &&
        read_int(given, POLY_DEGREE, 0, 31, &grace->degree) &&
        read_int(given, QUANTUM_NUM, 1, INT16_MAX, &grace->levels) &&
        read_int(given, BUCKET_SIZE, 1, INT32_MAX, &grace->bucket_size) &&
        read_int(given, BUCKETS_NUM, 1, INT32_MAX, &grace->bucket_size) &&
        read_int(given, NUM_QUANTILES, 2, 256, &grace->quantiles) &&
        read_share(given, MAX_ERROR, false, &grace->max_error) &&
        read_flag(given, MICRO_BENCHMARK, &grace->micro_benchmark) &&
        read_choice(given, KERNEL, &kernel) && read_flag(given, SORT, &sort) &&
        read_int(given, WORLD_SIZE, 1, INT32_MAX, &world_size);
    grace->has_residual = memory;
    grace->communicator = (enum as_communicator)communicator;
    grace->policy = (enum as_bloom_policy)policy;
    return ok;
}

static bool read_codecs(struct as_grace_config *grace, const struct given *given)
{
    int compressor = AS_KEEP_ALL, sparsifier = AS_THRESHOLD, mode = CODE_NOTHING;
    int index = AS_INDEX_BLOOM, value = AS_VALUE_POLYFIT;
    bool sketch;
    if (!read_choice(given, COMPRESSOR, &compressor) ||
        !read_choice(given, SPARSIFIER, &sparsifier) || !read_choice(given, DEEPREDUCE, &mode) ||
        !read_choice(given, INDEX, &index) || !read_choice(given, VALUE, &value) ||
        !read_flag(given, SKETCH, &sketch))
        return false;

    const bool codes_index = mode == CODE_INDEX || mode == CODE_BOTH;
    if (compressor == SKCOMPRESS && mode != CODE_NOTHING)
        return as_fail(given->err, AS_USAGE,
                       "deepreduce '%s' cannot go with the compressor SKCompressCPU, which has "
                       "codecs of its own",
                       spell(DEEPREDUCE, mode));
    if (compressor == AS_KEEP_ALL && codes_index)
        return as_fail(given->err, AS_USAGE,
                       "deepreduce '%s' codes indices, but the compressor none sends none; give "
                       "'compressor': 'topk' or 'threshold', or 'deepreduce': 'value'",
                       spell(DEEPREDUCE, mode));

    grace->sparsifier = (enum as_sparsifier)(compressor == SKCOMPRESS ? sparsifier : compressor);
    grace->index = codes_index                 ? (enum as_index_codec)index
                   : compressor == SKCOMPRESS  ? AS_INDEX_SKETCHML
                   : compressor == AS_KEEP_ALL ? AS_INDEX_ALL
                   : compressor == AS_RANDOM_K ? AS_INDEX_SEEDED
                   : mode == CODE_AUTO         ? AS_INDEX_AUTO
                                               : AS_INDEX_PLAIN;
    grace->value = mode == CODE_VALUE || mode == CODE_BOTH ? (enum as_value_codec)value
                   : mode == CODE_AUTO                     ? AS_VALUE_AUTO
                   : compressor != SKCOMPRESS              ? AS_VALUE_PLAIN
                   : sketch                                ? AS_VALUE_SKETCH
                                                           : AS_VALUE_QUANTILES;
    return true;
}

static const char *compressor_name(const struct as_grace_config *grace)
{
    return spell(COMPRESSOR, is_skcompress(grace) ? SKCOMPRESS : (int)grace->sparsifier);
}

/* An all-reduce adds payloads element by element, so they must be bare values of like positions. */
static bool check_communicator(const struct as_grace_config *grace, const struct given *given)
{
    const bool positions_agree =
        grace->sparsifier == AS_KEEP_ALL || grace->sparsifier == AS_RANDOM_K;
    if (grace->communicator != AS_ALLREDUCE || (positions_agree && mode_of(grace) == CODE_NOTHING))
        return true;
    return as_fail(given->err, AS_USAGE,
                   "the communicator allreduce%s cannot add up the messages of %s '%s'; give "
                   "'communicator': 'allgather'",
                   given->items[COMMUNICATOR] ? "" : ", which is the default,",
                   keys[positions_agree ? DEEPREDUCE : COMPRESSOR].name,
                   positions_agree ? spell(DEEPREDUCE, (int)mode_of(grace))
                                   : compressor_name(grace));
}

bool as_grace_parse(struct as_grace_config *grace, const char *text, const struct as_observer *observer,
                    struct as_error *err)
{
    struct given given = {.err = err};
    cJSON *dictionary = as_python_dict_parse(text, err);
    const bool ok = dictionary && sort_by_key(&given, dictionary) && read_settings(grace, &given) &&
                    read_codecs(grace, &given) && check_communicator(grace, &given);
    for (enum key key = 0; ok && key < KEYS; key++)
        if (given.items[key] && !counts(grace, key))
            as_notice(observer, "grace_config: %s has no effect: %s", keys[key].name,
                      keys[key].why_idle);
    cJSON_Delete(dictionary);
    if (!ok)
        as_error_prefix(err, "grace_config");
    return ok || as_blame_usage(err);
}

static void emit_choice(const struct as_grace_config *grace, enum key key, int meaning,
                        struct as_text *out)
{
    if (counts(grace, key))
        as_emit_string(out, keys[key].name, spell(key, meaning));
}

static void emit_number(const struct as_grace_config *grace, enum key key, double value,
                        struct as_text *out)
{
    if (counts(grace, key))
        as_emit_real(out, keys[key].name, value);
}

void as_grace_emit(const struct as_grace_config *grace, struct as_text *out)
{
    as_emit_string(out, keys[COMPRESSOR].name, compressor_name(grace));
    emit_choice(grace, SPARSIFIER, (int)grace->sparsifier, out);
    emit_number(grace, COMPRESS_RATIO, grace->ratio, out);
    emit_number(grace, THRESHOLD, grace->threshold, out);
    emit_choice(grace, MEMORY, grace->has_residual, out);
    emit_choice(grace, COMMUNICATOR, (int)grace->communicator, out);
    if (mode_of(grace) != CODE_NOTHING)
        emit_choice(grace, DEEPREDUCE, (int)mode_of(grace), out);
    emit_choice(grace, INDEX, (int)grace->index, out);
    emit_choice(grace, POLICY, (int)grace->policy, out);
    if (grace->fpr > 0)
        emit_number(grace, FPR, grace->fpr, out);
    emit_choice(grace, VALUE, (int)grace->value, out);
    emit_number(grace, POLY_DEGREE, (double)grace->degree, out);
    emit_number(grace, QUANTUM_NUM, (double)grace->levels, out);
    emit_number(grace, BUCKET_SIZE, (double)grace->bucket_size, out);
    emit_number(grace, NUM_QUANTILES, (double)grace->quantiles, out);
    emit_number(grace, MAX_ERROR, grace->max_error, out);
    if (grace->value == AS_VALUE_SKETCH)
        as_emit_bool(out, keys[SKETCH].name, true);
    if (grace->micro_benchmark)
        as_emit_bool(out, keys[MICRO_BENCHMARK].name, true);
}

void as_grace_label(const struct as_grace_config *grace, struct as_text *out)
{
    if (counts(grace, COMPRESS_RATIO))
        as_text_printf(out, "%s %g%%", grace->sparsifier == AS_TOP_K ? "top" : "random",
                       100 * grace->ratio);
    else if (counts(grace, THRESHOLD))
        as_text_printf(out, "threshold %g", grace->threshold);
    else
        as_text_puts(out, "dense");

    if (counts(grace, INDEX))
        as_text_printf(out, " + %s", spell(INDEX, (int)grace->index));
    if (counts(grace, POLICY))
        as_text_printf(out, " %s", spell(POLICY, (int)grace->policy));
    if (counts(grace, FPR) && grace->fpr > 0)
        as_text_printf(out, " fpr %g", grace->fpr);
    if (counts(grace, VALUE))
        as_text_printf(out, " + %s", spell(VALUE, (int)grace->value));
    if (is_skcompress(grace))
        as_text_puts(out,
                     grace->value == AS_VALUE_SKETCH ? " + SKCompress sketch" : " + SKCompress");
    if (grace->value == AS_VALUE_AUTO)
        as_text_puts(out, " + auto");
}

void as_grace_describe(const struct as_grace_config *grace, struct as_text *out)
{
    struct as_text label = {0};
    as_grace_label(grace, &label);
    as_emit_string(out, "label", as_text_string(&label));
    out->failed |= label.failed;
    as_text_free(&label);
    as_emit_open(out, "config", '{');
    as_grace_emit(grace, out);
    as_emit_close(out, '}');
}

uint32_t as_grace_kept_count(const struct as_grace_config *grace, uint32_t elements)
{
    const uint32_t share = (uint32_t)(elements * grace->ratio);
    return AS_MIN(AS_MAX(share, 1), elements);
}
